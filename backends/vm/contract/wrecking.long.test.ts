import t from 'tap';
import { testPart } from '../testing/contract.js';

await testPart(t, 'wrecking');
