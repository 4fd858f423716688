// The link between a sandbox and its gate. It is the same for all, so a fork of memory finds nothing changed.
// The machines' init has these too, in guest/machine/program/network.c.

export const GATE = {
  device: 'gate',
  mac: '02:72:62:00:00:01',
  ipv4: '198.19.0.1',
  ipv6: 'fd72:6f6c:6c62::1',
};
export const INSIDE = {
  device: 'eth0',
  mac: '02:72:62:00:00:02',
  ipv4: '198.19.0.2',
  ipv6: 'fd72:6f6c:6c62::2',
};
export const LINK_BITS = { ipv4: 30, ipv6: 64 };

/** These exist only between a sandbox and its gate, so no rule can open them. */
export const RESERVED = ['198.19.0.0/16', 'fd72:6f6c:6c62::/64'];
/** Host names get addresses from here. */
export const NAME_POOL = '198.19.128.0/17';

/** By default a resolver gives up after 10 s, and a busy node would then make a command fail. */
export const RESOLV_CONF = `nameserver ${GATE.ipv4}\noptions timeout:10 attempts:5\n`;

/** QEMU's end of the link is the netdev of this id. */
export const CARD_ARGS = ['-device', `virtio-net-pci,netdev=${GATE.device},mac=${INSIDE.mac},romfile=`];
