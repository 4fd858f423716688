import t from 'tap';
import { check } from './check.js';
import { networkRules, parseDestination } from './network.js';

function shown(entry: string): string {
  const one = parseDestination(entry);
  const place = one.kind === 'range' ? one.range.join('/') : one.kind === 'internet' ? '' : one.name;
  return `${one.kind} ${place} ${'ports' in one ? one.ports.join('-') : ''}`.trim();
}

await t.test('each kind of entry is read', async (t) => {
  const expected = {
    internet: 'internet',
    PyPI: 'service pypi',
    'mirror:80': 'host mirror 80-80',
    'Example.COM.': 'host example.com 1-65535',
    '*.example.com:8000-8100': 'host *.example.com 8000-8100',
    '10.1.2.3/16:22': 'range 10.1.0.0/16 22-22',
    '2001:db8::7': 'range 2001:db8::7/128 1-65535',
    '[2001:db8::7/32]:443': 'range 2001:db8::/32 443-443',
    '::/0': 'range ::/0 1-65535',
  };
  t.strictSame(Object.fromEntries(Object.keys(expected).map((entry) => [entry, shown(entry)])), expected);
});

await t.test('a bad entry is named, with its fault', async (t) => {
  const faults: [RegExp, string[]][] = [
    [/is a URL/, ['https://example.com']],
    [/needs a port/, ['a.b:0', 'a.b:65536', 'a.b:9-8', 'a.b:', 'a.b:http']],
    [/prefix of more than 32/, ['10.0.0.0/33']],
    [
      /is not 'internet'/,
      ['', '*', 'a.*.b', '0x7f.1', '010.0.0.1', '1.2.3', 'a.b\nflush ruleset', 'fe80::1%eth0', 'bücher.test'],
    ],
    [
      /--service NAME=127/,
      ['localhost', 'x.localhost:80', '127.0.0.1:8000', '::1', '::ffff:10.0.0.1', '0.0.0.0'],
    ],
    [/by its name alone/, ['rollbox.internal', '*.rollbox.internal']],
  ];
  for (const [message, entries] of faults) {
    for (const entry of entries)
      t.throws(() => check(networkRules, { allow: [entry] }, 'rules'), { message }, JSON.stringify(entry));
  }
  t.throws(() => check(networkRules, { allow: [], deny: ['a.b'] }, 'rules'), /must be an address or a range/);
  t.throws(() => check(networkRules, { allow: Array(257).fill('a') }, 'rules'), /256/);
});
