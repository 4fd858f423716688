import t from 'tap';
import { TestNode } from '../../testing/test-node.js';
import { shortcutRows } from './testing/rows.js';

await shortcutRows(t, await TestNode.start(t), 'microvm');
