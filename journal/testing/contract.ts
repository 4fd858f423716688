// One suite for each port. They run against the real stores here, and against the simulator's fakes.
// Each subtest calls `open` once, and uses keys and subjects of its own, so stores may be shared or fresh.
// Only the catalog must be empty.
export { blobsContract } from './blobs-contract.js';
export { busContract } from './bus-contract.js';
export { catalogContract } from './catalog-contract.js';
export { journalContract } from './journal-contract.js';
