import t from 'tap';
import { findAccelerator } from './accelerator.js';

const NOWHERE = { qemu: '/no/qemu', cache: '/proc/no-cache' };

await t.test('ROLLBOX_ACCELERATOR is obeyed without a probe, and a wrong value is named', async (t) => {
  const find = (value: string) => {
    process.env.ROLLBOX_ACCELERATOR = value;
    return findAccelerator(NOWHERE, '/no/kernel', (message) => t.fail(message));
  };
  t.has(await find('emulation'), { accelerator: 'emulation' });
  t.has(await find('kvm'), { accelerator: 'kvm' });
  await t.rejects(find('tcg'), { message: /ROLLBOX_ACCELERATOR is "tcg".*auto, kvm or emulation/ });
});
