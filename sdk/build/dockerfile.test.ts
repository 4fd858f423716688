import t from 'tap';
import { dockerfileRecipe } from './dockerfile-recipe.js';

const BASE = { env: {}, user: 'root', workdir: '/' };

function read(text: string, args = {}) {
  const { from, notes, stepsOn } = dockerfileRecipe(text, 'Dockerfile', args);
  const steps = stepsOn(BASE);
  const work = steps.flatMap((step) => step.work ?? []);
  return {
    from,
    work,
    settings: steps.at(-1)?.settings,
    places: steps.map(({ place }) => place),
    commands: work.flatMap((one) => (one.kind === 'run' ? [one.command] : [])),
    notes: [...notes, ...steps.flatMap((step) => step.notes)],
  };
}
const scriptsOf = (body: string) => read(`FROM base\n${body}`).commands.map((command) => command.at(-1));

const TASK = String.raw`# syntax=docker/dockerfile:1
ARG TAG=22.04
FROM --platform=linux/x86_64 ubuntu:$TAG AS task

ARG DEBIAN_FRONTEND=noninteractive
ENV TZ=Etc/UTC
RUN apt update && apt install -y \
  # Compilers
  build-essential \

  git \
&& rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/miniconda3/bin:$PATH
COPY ./setup_env.sh /root/
RUN /bin/bash -c "source ~/.bashrc && /root/setup_env.sh" # it's slow
workdir /testbed/
SHELL ["/bin/bash", "-lc"]
RUN echo "conda activate testbed" > /root/.bashrc
RUN ["pip", "install", "-e", "."]
USER nonroot
CMD ["bash"]
`;

t.test("a repository task's Dockerfile", async (t) => {
  const { from, commands, settings, work, notes, places } = read(TASK);
  t.equal(from, 'ubuntu:22.04');
  t.same(commands, [
    ['/bin/sh', '-c', 'apt update && apt install -y   build-essential   git && rm -rf /var/lib/apt/lists/*'],
    ['/bin/sh', '-c', `/bin/bash -c "source ~/.bashrc && /root/setup_env.sh" # it's slow`],
    ['/bin/bash', '-lc', 'echo "conda activate testbed" > /root/.bashrc'],
    ['pip', 'install', '-e', '.'],
  ]);
  const PATH = '/opt/miniconda3/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';
  t.same(settings, { env: { TZ: 'Etc/UTC', PATH }, user: 'nonroot', workdir: '/testbed' });
  t.has(work[0], { args: { DEBIAN_FRONTEND: 'noninteractive' } });
  t.has(work[1], { sources: [{ pattern: './setup_env.sh' }], to: '/root/' });
  t.match(notes, [/--platform has no effect/, /^CMD has no effect/]);
  t.same(places.slice(2, 4), ['Dockerfile:7', 'Dockerfile:13']);
  t.equal(read(TASK, { TAG: '24.04' }).from, 'ubuntu:24.04');
});

t.test('it means the same however an editor saved it', async (t) => {
  const text = `${TASK}RUN <<EOF\necho a\nEOF\n`;
  const saved = [`\uFEFF${text}`, text.replaceAll('\n', '\r\n'), text.trimEnd(), `${text}\n \n`];
  for (const other of saved) t.same(read(other), read(text));
  t.same(read(TASK.replaceAll('\n', ' \t\n')), read(TASK));
});

t.test('ENV and ARG', async (t) => {
  const cases: Array<[string, object]> = [
    ['ENV A one  two', { A: 'one  two' }],
    [`ENV A="x y" B='$A' C=a\\ b D=`, { A: 'x y', B: '$A', C: 'a b', D: '' }],
    ['ENV A=1\nENV A=2 B=$A', { A: '2', B: '1' }],
    ['ENV A=1 \\\n    B=2', { A: '1', B: '2' }],
    ['ENV A=${NONE:-d e} B=${NONE:+x} C=\\$A D="\\d"', { A: 'd e', B: '', C: '$A', D: '\\d' }],
    [
      'ARG V=3.11.4\nENV A=${V%.*} B=${V%%.*} C=${V##*.} D=${V//./_}',
      { A: '3.11', B: '3', C: '4', D: '3_11_4' },
    ],
    ['ENV A=env\nARG A=arg\nENV B=$A', { A: 'env', B: 'env' }],
    ['ENV A=--flag=1 B=$constructor', { A: '--flag=1', B: '' }],
  ];
  for (const [body, env] of cases) t.strictSame(read(`FROM base\n${body}`).settings.env, env, body);
  t.same(read('ARG A=1\nARG B=2\nFROM base\nARG B\nENV C=$A$B').settings.env, { C: '2' });
  t.match(read('FROM base', { TYPO: '1' }).notes, [/No ARG declares TYPO/]);
  t.same(read('# escape=`\nFROM base\nENV A=c:\\d `\n B=2').settings.env, { A: 'c:\\d', B: '2' });
});

t.test('heredocs, and what only looks like one', async (t) => {
  const cases: Array<[string, string[]]> = [
    ['RUN <<EOF\n# kept\n\nFROM x \\\nEOF\nRUN b', ['# kept\n\nFROM x \\\n', 'b']],
    ['RUN <<-EOF\n\ta\n\tEOF', ['a\n']],
    ["RUN cat > f <<'EOF'\n$a\nEOF", ["cat > f <<'EOF'\n$a\nEOF"]],
    ['RUN cat << A && cat <<B\n1\nA\n2\nB\nRUN c', ['cat << A && cat <<B\n1\nA\n2\nB', 'c']],
    ['RUN echo "a <<b" $((1 << 2)) <<<c\nRUN d', ['echo "a <<b" $((1 << 2)) <<<c', 'd']],
    ['RUN [ -f a ] || b', ['[ -f a ] || b']],
    ['RUN a \\\n', ['a']],
  ];
  for (const [body, scripts] of cases) t.same(scriptsOf(body), scripts, body);
  const { work } = read('FROM base\nARG A=1\nCOPY <<a <<"b" /d/\n"$A"\na\n$A\nb');
  t.has(work, [{ sources: [{ text: '"1"\n' }, { text: '$A\n' }] }]);
});

t.test('COPY and ADD', async (t) => {
  const { work } = read(
    'FROM base\nWORKDIR /a\nWORKDIR b\nCOPY --chown=7 --chmod=0755 ["x y", "."]\nADD t ../c',
  );
  t.has(work.slice(2), [
    { sources: [{ pattern: 'x y' }], to: '/a/b/', owner: '7:7', mode: 0o755, unpacksArchives: false },
    { to: '/a/c', owner: null, mode: null, unpacksArchives: true },
  ]);
});

t.test('the rest is refused, with its line', async (t) => {
  const cases: Array<[string, string, RegExp]> = [
    ['FROM other', 'unsupported', /multi-stage.*image import/],
    ['COPY --from=ghcr.io/astral-sh/uv /uv /bin/', 'unsupported', /--from=.* is not supported/],
    ['RUN --mount=type=cache,target=/c a', 'unsupported', /--mount/],
    ['RUN --mount=type=secret,id=a a', 'unsupported', /--secret/],
    ['RUN --network=host a', 'unsupported', /--network=host/],
    ['ADD https://example.com/a /a', 'unsupported', /Download it into the context/],
    ['ENV __proto__=1', 'invalid', /__proto__/],
    ['  && make', 'invalid', /&& is not an instruction.*final \\/],
    ['RUN', 'invalid', /needs an argument/],
    ['RUN <<EOF\na', 'invalid', /no line that is just EOF/],
    ['RUN <<EOF\na\nEOF ', 'invalid', /Remove the white space around EOF/],
    ['COPY a', 'invalid', /a source and a destination/],
    ['COPY --chmod=u+x a b', 'invalid', /octal/],
    ['ENV A=b c', 'invalid', /Quote a value/],
    ['ENV A="b', 'invalid', /closing "/],
    ['ENV A=${B:?give it}', 'invalid', /B has no value: give it/],
    ['SHELL bash -c', 'invalid', /JSON array/],
    ['WORKDIR $NONE', 'invalid', /empty/],
    [`ENV A=${'${B:-'.repeat(40)}${'}'.repeat(40)}`, 'invalid', /nest over 32/],
  ];
  for (const [line, code, message] of cases) {
    const expected = { code, message, blame: 'caller', details: { place: 'Dockerfile:3' } };
    t.throws(() => read(`FROM base\n\n${line}\n`), expected, line);
  }
  t.throws(() => read('# nothing\n'), { message: /no FROM/ });
  t.throws(() => read('RUN a\nFROM base'), { message: /^Dockerfile:1: Only ARG/ });
  t.throws(() => read('ARG A\nFROM $A'), { message: /^Dockerfile:2: .*Give the ARG a value/ });
});
