// The "network" request: gives the machine's one card the addresses of backends/network/addresses.ts.
#include <arpa/inet.h>
#include <net/if.h>
#include <net/route.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "init.h"

#define CARD "eth0"

// <linux/ipv6.h> has this, and clashes with the headers above.
struct address_request {
  struct in6_addr address;
  unsigned prefix_bits;
  int card;
};

static struct sockaddr ipv4(const char *text) {
  union {
    struct sockaddr_in in;
    struct sockaddr any;
  } address = {.in = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(text)}};
  return address.any;
}

static void set_up_ipv4(void) {
  int any = must(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
  must(ioctl(any, SIOCSIFADDR, &(struct ifreq){.ifr_name = CARD, .ifr_addr = ipv4("198.19.0.2")}), CARD);
  must(ioctl(any, SIOCSIFNETMASK, &(struct ifreq){.ifr_name = CARD, .ifr_netmask = ipv4("255.255.255.252")}), CARD);
  must(ioctl(any, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = CARD, .ifr_flags = IFF_UP | IFF_MULTICAST}), CARD);
  struct rtentry route = {.rt_dst = ipv4("0.0.0.0"),
                          .rt_genmask = ipv4("0.0.0.0"),
                          .rt_gateway = ipv4("198.19.0.1"),
                          .rt_flags = RTF_UP | RTF_GATEWAY};
  must(ioctl(any, SIOCADDRT, &route), "the route");
  close(any);
}

static void set_up_ipv6(void) {
  int any = must(socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"), card = if_nametoindex(CARD);
  struct address_request request = {.prefix_bits = 64, .card = card};
  inet_pton(AF_INET6, "fd72:6f6c:6c62::2", &request.address);
  must(ioctl(any, SIOCSIFADDR, &request), CARD);
  struct in6_rtmsg route = {.rtmsg_flags = RTF_UP | RTF_GATEWAY, .rtmsg_ifindex = card};
  inet_pton(AF_INET6, "fd72:6f6c:6c62::1", &route.rtmsg_gateway);
  must(ioctl(any, SIOCADDRT, &route), "the route");
  close(any);
}

void set_up_network(char **words) {
  (void)words;
  // Nobody else is on the link, and these would keep an idle machine busy.
  write_file("/proc/sys/net/ipv6/conf/" CARD "/accept_dad", "0");
  write_file("/proc/sys/net/ipv6/conf/" CARD "/accept_ra", "0");
  set_up_ipv4();
  set_up_ipv6();
}
