// For `node --import`: plants the bug that PLANTED_BUG names before the program starts.
import { PLANTED_BUGS } from './planted-bugs.js';

PLANTED_BUGS[process.env.PLANTED_BUG].plant();
