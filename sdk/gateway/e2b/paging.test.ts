import t from 'tap';
import { enoughOf, pagingOf, sendPage, type Row } from './paging.js';

/** Three to a millisecond, and not by name within it. */
const ROWS: Row[] = Array.from({ length: 60 }, (_, at) => {
  const name = `${'bca'[at % 3]}${at}`;
  return { atMs: Math.floor(at / 3), name, shown: { name } };
});

for (const order of ['asc', 'desc']) {
  await t.test(
    `pages in ${order} order miss and repeat no row, and read little more than they show`,
    async (t) => {
      const seen: string[] = [];
      let [token, mostRead] = ['', 0];
      do {
        const paging = pagingOf(new URL(`http://gateway/?order=${order}&limit=4&nextToken=${token}`));
        const ordered = order === 'asc' ? ROWS : ROWS.toReversed();
        let read = 0;
        async function* rows() {
          const from = paging.after ? ordered.findIndex(({ atMs }) => atMs === paging.after.atMs) : 0;
          for (const row of ordered.slice(from)) {
            mostRead = Math.max(mostRead, ++read);
            yield row;
          }
        }
        const response = {
          writeHead(_status, headers) {
            token = headers['x-next-token'];
            return { end: (text) => seen.push(...JSON.parse(text).map(({ name }) => name)) };
          },
        };
        sendPage(response as never, paging, await enoughOf(paging, rows()));
      } while (token);
      const sorted = ROWS.toSorted((a, b) => a.atMs - b.atMs || a.name.localeCompare(b.name)).map(
        ({ name }) => name,
      );
      t.strictSame(seen, order === 'asc' ? sorted : sorted.toReversed());
      t.ok(mostRead <= 10, `${mostRead} rows were read for one page`);
    },
  );
}
