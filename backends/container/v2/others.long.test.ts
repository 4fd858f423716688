import t from 'tap';
import { V2_JOBS } from '../testing/v2-jobs.js';
import { testUnderV2 } from '../testing/v2-machine.js';

await testUnderV2(t, V2_JOBS.others);
