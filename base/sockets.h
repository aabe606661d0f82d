/* Plain sockets with deadlines, for the rendezvous and the line. They carry no training data.
 *
 * Sockets are non-blocking and close on exec. A failing call leaves its reason in errno.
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

/* This host's addresses that another might reach: real interfaces before bridges, fast before
 * slow. It returns how many. */
int hs_socket_external_ips(hs_ip *ips, int capacity);

/* Listens on `host` if that is given, else on every address. A port of 0 is filled in. */
int hs_socket_listen(const char *host, int *port);
int hs_socket_accept(int listener);
int hs_socket_connect(const char *host, int port, double deadline);

/* UDP, on a port that the kernel picks. A datagram that cannot be sent is lost like any other. */
int hs_socket_open_udp(const char *host, int *port);
void hs_socket_send_udp(int socket, const char *ip, int port, const void *data, size_t bytes);

/* Work to go on with during a wait. */
typedef struct {
    void (*run)(void *self);
    void *self;
} hs_progress_callback;

bool hs_socket_wait_readable(int socket, double deadline, hs_progress_callback);
bool hs_socket_read(int socket, void *buffer, size_t bytes, double deadline);
bool hs_socket_write(int socket, const void *buffer, size_t bytes, double deadline);
void hs_socket_close(int *socket);
