/* TCP and UDP sockets with deadlines, for the bootstrap and the out-of-band channel. They carry no
 * training data.
 *
 * Sockets are non-blocking and close on exec. A deadline is a time of hs_now. A call that fails
 * returns -1 or false, and leaves the reason in errno. A wait also fails if the thread is cancelled
 * (cancel.h).
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/socket.h>

/* An IP address in its usual numeric form. */
typedef struct {
    char text[48];
} hs_ip;

hs_ip hs_socket_ip(const struct sockaddr *);
hs_ip hs_socket_local_ip(int socket);
bool hs_socket_is_loopback(const char *host);
bool hs_socket_is_ipv6(const char *ip);

/* The address from which this host would send to `ip`, or "" if it has no route there. */
hs_ip hs_socket_source_ip(const char *ip);

/* Lists this host's addresses that another host might reach, and returns how many there are. Real
 * interfaces come before bridges, and fast ones before slow ones. `interface` is NULL for all. */
int hs_socket_external_ips(hs_ip *ips, int capacity, const char *interface);

/* Listens on `host`, or on every address if that is NULL. If *port is 0, it receives the port that
 * the kernel picks. */
int hs_socket_listen(const char *host, int *port);
int hs_socket_accept(int listener);

/* Both ends of the connection send only short packets, which pass a port with too small an MTU. */
int hs_socket_connect(const char *host, int port, double deadline);

/* Returns without waiting for the connection. Neither end sends a packet of more than
 * `packet_bytes`, headers included, unless that is 0. */
int hs_socket_begin_connect(const char *ip, int port, int packet_bytes);

/* Opens a UDP socket, and stores the port that the kernel picks. A datagram that cannot be sent is
 * dropped silently, as the network might drop it. */
int hs_socket_open_udp(const char *host, int *port);
void hs_socket_send_udp(int socket, const char *ip, int port, const void *data, size_t bytes);
/* Opens a UDP socket for one peer. Once the peer's host has answered that the port is closed, the
 * next `send` fails with ECONNREFUSED. */
int hs_socket_connect_udp(const char *ip, int port);

/* Called about every millisecond during a wait, unless `run` is NULL. */
typedef struct {
    void (*run)(void *self);
    void *self;
} hs_progress_callback;

/* For a wait during which nothing else needs progress. */
#define HS_NO_CALLBACK ((hs_progress_callback){0})

bool hs_socket_wait_readable(int socket, double deadline, hs_progress_callback);
bool hs_socket_read(int socket, void *buffer, size_t bytes, double deadline);
bool hs_socket_write(int socket, const void *buffer, size_t bytes, double deadline);
/* Closes *socket unless it is -1, and sets it to -1. errno is preserved. */
void hs_socket_close(int *socket);
