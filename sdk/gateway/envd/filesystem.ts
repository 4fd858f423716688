// E2B's service `filesystem.Filesystem`, apart from watching.
import { z } from 'zod';
import { hasCode } from '../../../actors/protocol/errors.js';
import * as field from '../../../actors/protocol/fields.js';
import { LIMITS } from '../../../actors/protocol/limits.js';
import type { Routes } from '../exchange.js';
import { entry } from './entries.js';
import { Fault } from './faults.js';
import { askTool, resolver, runTool, tidy, ToolFault } from './file-tool.js';
import { unary } from './rpc.js';

export const anyPath = field.systemText(LIMITS.pathBytes).default('');
const onePath = z.object({ path: anyPath });

/** Has a failure with this `errno` thrown under another code. */
const recode =
  (errno: string, code: Fault['code']) =>
  (error: unknown): never => {
    throw error instanceof ToolFault && error.errno === errno ? new Fault(code, error.message) : error;
  };

export const FILESYSTEM_ROUTES: Routes = {
  'POST /filesystem.Filesystem/Stat': unary(onePath, async (session, { path }) => ({
    entry: await askTool(session, entry, 'stat', tidy(session, path)).catch(recode('ENOTDIR', 'not_found')),
  })),

  'POST /filesystem.Filesystem/ListDir': unary(
    onePath.extend({ depth: z.uint32().default(1) }),
    async (session, { path, depth }) => ({
      entries: await runTool(
        session,
        entry,
        'list',
        tidy(session, path),
        `${depth}`,
        `${LIMITS.listEntries}`,
      ),
    }),
  ),

  'POST /filesystem.Filesystem/MakeDir': unary(onePath, async (session, { path }) => ({
    entry: await askTool(session, entry, 'mkdir', tidy(session, path)).catch(
      recode('EEXIST', 'already_exists'),
    ),
  })),

  'POST /filesystem.Filesystem/Move': unary(
    z.object({ source: field.path, destination: field.path }),
    async (session, { source, destination }) => ({
      entry: await askTool(session, entry, 'move', tidy(session, source), tidy(session, destination)),
    }),
  ),

  // An empty path is refused here: it would mean the whole working folder.
  'POST /filesystem.Filesystem/Remove': unary(z.object({ path: field.path }), async (session, { path }) => {
    try {
      await session.box.files.remove(await resolver(session)(path), { signal: session.signal });
    } catch (error) {
      if (!hasCode(error, 'file-not-found')) throw error;
    }
    return {};
  }),
};
