// Tries what a sandbox's network takes, in a namespace that ends with the try.
import { messageOf } from '../../actors/protocol/errors.js';
import { runTool } from '../host/tools.js';
import { BASE_RULES } from './relay/ruleset.js';

const PARTS = {
  'veth devices (the module veth)': 'ip link add one type veth peer name other',
  "nftables' tproxy and reject (the modules nft_tproxy and nft_reject_inet)": 'printf %s "$0" | nft -f -',
  'tap devices, for VMs (the module tun)': 'ip tuntap add dev tap mode tap',
};

/** What this machine lacks, each with its reason. */
export async function missingForNetworks(): Promise<string[]> {
  const missing: string[] = [];
  for (const [part, script] of Object.entries(PARTS)) {
    await runTool('unshare', ['--net', 'sh', '-c', script, BASE_RULES]).catch((error: unknown) =>
      missing.push(`${part}: ${messageOf(error).split('\n')[0]}`),
    );
  }
  return missing;
}
