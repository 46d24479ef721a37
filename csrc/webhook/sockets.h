/* A transport's sockets, and the epoll instance that watches them. */
#pragma once

#include <sys/epoll.h>

#include "base/map.h"

enum { OB_MOST_READY = 256 };

typedef struct {
  int epoll;
  ob_error error;
  ob_arena arena;
  ob_map states; /* by descriptor */
  int ready_count;
  struct epoll_event ready[OB_MOST_READY];
} ob_sockets;

bool ob_sockets_init(ob_sockets *sockets, ob_error *error);
/* Closes those that are still open, and changes nothing that a forked parent shares. */
void ob_sockets_free(ob_sockets *sockets);

/* Like socket and close. */
int ob_sockets_open(ob_sockets *sockets, int family, int type, int protocol);
int ob_sockets_close(ob_sockets *sockets, int socket);

/* For any descriptor. `events` is EPOLLIN, EPOLLOUT, both, or 0 for none. */
bool ob_sockets_watch(ob_sockets *sockets, int descriptor, uint32_t events);
/* Fills `ready`. A signal may end it early. */
void ob_sockets_wait(ob_sockets *sockets, int timeout_ms);
