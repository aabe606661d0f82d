/* A queue of requests that the transport does not own, linked by their `next`. It starts zeroed. */
#pragma once

#include "transport/transport.h"

typedef struct {
    hs_message *first, *last;
} hs_message_queue;

static inline void hs_message_queue_push(hs_message_queue *q, hs_message *request)
{
    request->next = NULL;
    *(q->first ? &q->last->next : &q->first) = request;
    q->last = request;
}

static inline void hs_message_queue_push_front(hs_message_queue *q, hs_message *request)
{
    request->next = q->first;
    q->last = q->first ? q->last : request;
    q->first = request;
}

/* Removes the first request that has the tag, and returns it or NULL. */
static inline hs_message *hs_message_queue_take(hs_message_queue *q, uint64_t tag)
{
    hs_message *before = NULL, *request = q->first;
    for (; request && request->tag != tag; request = request->next)
        before = request;
    if (!request)
        return NULL;
    *(before ? &before->next : &q->first) = request->next;
    q->last = q->last == request ? before : q->last;
    return request;
}
