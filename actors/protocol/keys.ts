// The keys of a US keyboard. Each has one code, which is QEMU's, and the names that X11 and browsers give it.

/** Keys that are held together, in the order in which they go down. */
export type Chord = readonly string[];

/** A code, and the characters that it types without and with Shift. */
const SIGNS = {
  grave_accent: '`~',
  minus: '-_',
  equal: '=+',
  bracket_left: '[{',
  bracket_right: ']}',
  backslash: '\\|',
  semicolon: ';:',
  apostrophe: '\'"',
  comma: ',<',
  dot: '.>',
  slash: '/?',
};

const CHARACTERS = new Map<string, Chord>([
  [' ', ['spc']],
  ['\n', ['ret']],
  ['\t', ['tab']],
]);
for (const [code, [plain, shifted]] of [
  ...Object.entries(SIGNS),
  ...[...'abcdefghijklmnopqrstuvwxyz'].map((letter) => [letter, letter + letter.toUpperCase()] as const),
  ...[...')!@#$%^&*('].map((sign, digit) => [`${digit}`, `${digit}${sign}`] as const),
]) {
  CHARACTERS.set(plain!, [code]).set(shifted!, ['shift', code]);
}

const ALIASES: Readonly<Record<string, string>> = {
  ctrl: 'control controll ctrll controlleft',
  ctrl_r: 'controlr controlright',
  shift: 'shiftl shiftleft',
  shift_r: 'shiftright',
  alt: 'altl altleft option',
  alt_r: 'altgr altright',
  meta_l: 'meta super superl win cmd command metaleft',
  meta_r: 'superr metaright',
  ret: 'enter return',
  esc: 'escape',
  spc: 'space',
  delete: 'del',
  pgup: 'pageup prior',
  pgdn: 'pagedown next',
  up: 'arrowup',
  down: 'arrowdown',
  left: 'arrowleft',
  right: 'arrowright',
  print: 'printscreen',
  compose: 'menu contextmenu',
  dot: 'period',
  grave_accent: 'grave backquote',
};

const CODES = [
  ...Object.keys({ ...SIGNS, ...ALIASES }),
  ...'tab backspace insert home end caps_lock num_lock scroll_lock pause sysrq'.split(' '),
  ...'enter add subtract multiply divide decimal 0 1 2 3 4 5 6 7 8 9'.split(' ').map((key) => `kp_${key}`),
  ...Array.from({ length: 12 }, (_, index) => `f${index + 1}`),
];

const plainName = (name: string): string => name.toLowerCase().replaceAll('_', '');

const NAMES = new Map<string, Chord>([
  ['plus', ['shift', 'equal']],
  ...CODES.map((code): [string, Chord] => [plainName(code), [code]]),
  ...Object.entries(ALIASES).flatMap(([code, names]) =>
    names.split(' ').map((name): [string, Chord] => [name, [code]]),
  ),
]);

/** Null if no key types it. */
export const chordTyping = (character: string): Chord | null => CHARACTERS.get(character) ?? null;

/** From a name such as "Enter", "ctrl+alt+Delete" or "ctrl++". Null if a part is no key. */
export function chordNamed(name: string): Chord | null {
  const parts = name.split(/(?<=[^+])\+/);
  const codes = new Set<string>();
  for (const part of parts) {
    // "Ctrl+C" is how people write ctrl+c.
    const character = parts.length > 1 ? part.toLowerCase() : part;
    const chord = chordTyping(character) ?? NAMES.get(plainName(part));
    if (!chord) return null;
    for (const code of chord) codes.add(code);
  }
  return [...codes];
}
