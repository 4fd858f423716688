/** Throws an error that lists all that this machine lacks and that no package would supply. */
export function assertSuitable(): void;
