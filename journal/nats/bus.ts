import type { Bus } from '../../actors/ports/bus.js';
import type { Requester } from './requester.js';

export function createBus(requester: Requester): Bus {
  const { connection, logger } = requester;
  return {
    async request(subject, data, timeoutMs) {
      return (await requester.request(subject, data, timeoutMs)).data;
    },

    publish(subject, data) {
      if (connection.isClosed()) return;
      try {
        connection.publish(subject, data);
      } catch (error) {
        logger.error({ err: error, subject, sizeBytes: data.length }, 'could not publish a message');
      }
    },

    subscribe(pattern, handler, queue) {
      const subscription = connection.subscribe(pattern, {
        queue,
        callback(refusal, message) {
          if (refusal) return logger.error({ err: refusal, pattern }, 'NATS refused a subscription');
          try {
            handler({ subject: message.subject, replyTo: message.reply || null, data: message.data });
          } catch (error) {
            // Thrown any further, it would end the loop that reads the connection.
            logger.error({ err: error, subject: message.subject }, 'a message handler threw');
          }
        },
      });
      return () => subscription.unsubscribe();
    },
  };
}
