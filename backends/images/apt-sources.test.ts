import t from 'tap';
import { distributionOf, ownSources } from './apt-sources.js';

await t.test('the distribution comes from os-release', async (t) => {
  t.same(distributionOf('VERSION_CODENAME=trixie\nID=debian\n'), { id: 'debian', codename: 'trixie' });
  t.same(distributionOf('ID=linuxmint\nVERSION_CODENAME=wilma\nUBUNTU_CODENAME="noble"'), {
    id: 'ubuntu',
    codename: 'noble',
  });
  t.throws(() => distributionOf('VERSION_ID=41\nID=fedora\n'), /this is fedora.*ROLLBOX_STORE/);
});

await t.test("only Debian's own main is taken", async (t) => {
  const targets = [
    'Debian bookworm bookworm main http://own.invalid/debian/',
    'Debian bookworm bookworm main http://own.invalid/debian/',
    'Debian bookworm bookworm contrib http://own.invalid/debian/',
    'Debian bookworm-security stable-security main http://own.invalid/security/',
    'Debian trixie trixie main http://own.invalid/debian/',
    'Debian Backports bookworm-backports bookworm-backports main http://own.invalid/debian/',
    'Vendor bookworm bookworm main http://vendor.invalid/',
    '',
  ];
  t.same(ownSources(targets.join('\n'), { id: 'debian', codename: 'bookworm' }, '/key.gpg'), [
    'deb [signed-by=/key.gpg] http://own.invalid/debian/ bookworm main',
    'deb [signed-by=/key.gpg] http://own.invalid/security/ stable-security main',
  ]);
});

await t.test("Ubuntu's suites share one codename", async (t) => {
  const targets = ['noble', 'noble-updates', 'noble-backports', 'noble-proposed'].map(
    (suite) => `Ubuntu noble ${suite} main http://own.invalid/`,
  );
  t.same(ownSources(targets.join('\n'), { id: 'ubuntu', codename: 'noble' }, null), [
    'deb http://own.invalid/ noble main',
    'deb http://own.invalid/ noble-updates main',
  ]);
});
