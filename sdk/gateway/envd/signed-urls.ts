import type { Visit } from '../exchange.js';
import { openSession, type Session } from './session.js';

export const fileSession = (visit: Visit, _operation: 'read' | 'write'): Promise<Session> =>
  openSession(visit);
