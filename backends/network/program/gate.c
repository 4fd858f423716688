/*
 * gate PORT
 *
 * Makes a network namespace, and hands the Node process that started it a transparent TCP listener on PORT and UDP
 * sockets for DNS and DHCP, all in there. Descriptor 3 is Node's IPC channel. It ends when its stdin does.
 */
#include <errno.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { CHANNEL = 3, DNS_PORT = 53, DHCP_PORT = 67 };

static long must(long result, const char *what) {
  if (result >= 0) return result;
  dprintf(STDERR_FILENO, "%s: %m\n", what);
  _exit(1);
}

static void set_option(int fd, int level, int name, int value) {
  must(setsockopt(fd, level, name, &value, sizeof value), "setsockopt");
}

static int bound_ipv4(int type, int port) {
  int fd = must(socket(AF_INET, type, 0), "socket");
  struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(port)};
  must(bind(fd, (struct sockaddr *)&any, sizeof any), "bind");
  return fd;
}

static int listener(int port) {
  int fd = socket(AF_INET6, SOCK_STREAM, 0);
  if (fd < 0 && errno == EAFNOSUPPORT) {
    fd = bound_ipv4(SOCK_STREAM, port);
  } else {
    set_option(must(fd, "socket"), IPPROTO_IPV6, IPV6_V6ONLY, 0);
    struct sockaddr_in6 any = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    must(bind(fd, (struct sockaddr *)&any, sizeof any), "bind");
  }
  set_option(fd, IPPROTO_IP, IP_TRANSPARENT, 1);
  return fd;
}

#define HANDLE(type) "{\"cmd\":\"NODE_HANDLE\",\"type\":\"" type "\",\"dgramType\":\"udp4\",\"msg\":0}\n"

/* As Node's own process.send() does it. Each handle is acknowledged with one line. */
static void hand_over(int fd, const char *line) {
  union {
    struct cmsghdr head;
    char space[CMSG_SPACE(sizeof fd)];
  } control = {.head = {.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
  memcpy(CMSG_DATA(&control.head), &fd, sizeof fd);
  struct iovec text = {(void *)line, strlen(line)};
  struct msghdr message = {.msg_iov = &text, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  must(sendmsg(CHANNEL, &message, 0), "sendmsg");
  for (char letter = 0; letter != '\n';) {
    if (must(read(CHANNEL, &letter, 1), "read") == 0) _exit(1);
  }
}

int main(int count, char **words) {
  if (count != 2) return fputs("usage: gate PORT\n", stderr), 2;
  must(unshare(CLONE_NEWNET), "unshare");
  hand_over(listener(atoi(words[1])), HANDLE("net.Server"));
  hand_over(bound_ipv4(SOCK_DGRAM, DNS_PORT), HANDLE("dgram.Socket"));
  hand_over(bound_ipv4(SOCK_DGRAM, DHCP_PORT), HANDLE("dgram.Socket"));
  while (read(STDIN_FILENO, &(char){0}, 1) > 0) continue;
  return 0;
}
