/* Turns a bind to every interface into one to 127.0.0.1. */
#include <arpa/inet.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, const struct sockaddr *address, socklen_t length) {
  if (address->sa_family == AF_INET) {
    struct sockaddr_in v4 = *(const struct sockaddr_in *)address;
    if (v4.sin_addr.s_addr == INADDR_ANY) v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return syscall(SYS_bind, socket, &v4, length);
  }
  if (address->sa_family == AF_INET6) {
    struct sockaddr_in6 v6 = *(const struct sockaddr_in6 *)address;
    if (IN6_IS_ADDR_UNSPECIFIED(&v6.sin6_addr)) inet_pton(AF_INET6, "::ffff:127.0.0.1", &v6.sin6_addr);
    return syscall(SYS_bind, socket, &v6, length);
  }
  return syscall(SYS_bind, socket, address, length);
}
