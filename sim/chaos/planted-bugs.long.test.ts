import t from 'tap';
import { catchBugs, FURTHER_BUGS } from '../testing/catch-bugs.js';

await catchBugs(t, FURTHER_BUGS);
