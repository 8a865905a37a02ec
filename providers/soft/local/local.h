/* SPDX-License-Identifier: BSD-2-Clause */
/* The link between nodes of one host. All of it runs under the node's lock. */
#ifndef SOFT_LOCAL_LOCAL_H
#define SOFT_LOCAL_LOCAL_H

#include <sys/socket.h>
#include <sys/un.h>

#include "providers/soft/complete.h"
#include "providers/soft/local/layout.h"

/* One end of a ring. */
struct channel {
	struct ring *ring; /* NULL until it is there */
	uint32_t position; /* of the next cell to fill, or to take */
	uint32_t rung;	   /* the call word that the doorbell last answered */
	struct watch socket;
};

/* What a requester remembers of a cell, out of its peer's reach. */
struct flight {
	struct qp *qp;	 /* NULL if no answer is wanted */
	uint32_t place;	 /* as in the cell */
	uint32_t offset; /* of this piece in its message */
	uint32_t length;
	uint32_t data_end; /* data is free up to here once the cell is taken */
	bool last;
	bool fetch;
};

struct peer {
	struct list busy; /* polls look at it; else it rings the doorbell */
	struct channel in;
	struct channel out;
	uint32_t retired; /* cells of out whose answer was read */
	uint32_t waited;  /* polls since one was */
	bool replies;	  /* its cells have lately brought the count, sooner than ring->taken did */
	uint32_t streak;  /* in.position when we last sent it a cell, */
	uint32_t streak_from; /* and out.position then */
	uint64_t quiet_until; /* polls leave its ring alone, unless this is 0 */
	uint64_t waiting_since;
	uint32_t early_looks; /* polls that came before the last reply */
	uint32_t reply_cycles;
	bool long_replies; /* the last did not fit its cell */

	uint32_t data_head;
	uint32_t data_tail;
	uint32_t calls; /* our call word */
	uint32_t polls_when_heard;
	bool active;   /* since the last tick */
	bool dropping; /* it has stopped, and datagrams do not wait for it */
	bool copy_denied;
	bool has_directory;  /* we gave it ours */
	struct list blocked; /* QPs that wait for room */
	const char *broken;  /* what it did wrong, for which it is about to be dropped */

	const struct directory *directory; /* if direct access is open to us */
	struct list views;
	uint32_t view_count;

	struct node *node;
	uint32_t number;
	pid_t pid;
	uid_t uid;
	uint64_t active_at;
	struct timer full; /* runs while a datagram waits for room */
	struct timer trim;
	struct timer regreet;
	int ring_fd; /* of out, until it has been handed over */
	bool owes_reply;
	bool replied;
	struct list member;
	struct flight flights[RING_CELLS];
};

#define MAX_CALLERS 256

struct local {
	struct watch listener;
	struct watch callers[MAX_CALLERS]; /* accepted, and yet to greet */
	uint32_t next_caller;
	struct list peers;
	struct timer mourning;
	struct timer relisten;
	int spare_listener; /* the listener, while there is no descriptor to accept into */
	struct srq **srqs;  /* those of XRC, by index, while there are any */
	uint32_t srq_count;
	uint32_t next_srq_index;
	struct peer *by_number[MAX_NODES];
};

extern const struct link_ops local_link;

/* socket.c */
/* Returns the address's length. */
socklen_t socket_address(struct sockaddr_un *address, const char *format, ...) PRINTF(2, 3);
int packet_socket(void);
bool credentials_of(int fd, struct ucred *credentials);
/* @passed_fd may be -1. */
bool greeting_send(const struct node *node, int socket_fd, int passed_fd);
/* Like recv(). *@passed_fd is -1, or the caller's to close. */
ssize_t greeting_receive(int socket_fd, struct greeting *greeting, int *passed_fd);
bool is_greeting(const struct greeting *greeting, ssize_t length);

/* peer.c */
int local_open(struct node *node);
/* Tells peers that what follows is an orderly end. */
void local_say_goodbye(struct node *node);
void local_close(struct node *node);

/* The peer with a ring from us, or NULL with errno set. ECONNREFUSED means no such node. */
struct peer *peer_reach(struct node *node, uint32_t number);
/* Drops the peer of that number if it has gone, though the service thread has yet to notice. */
void peer_refresh(struct node *node, uint32_t number);
void peer_break(struct peer *peer, const char *what) COLD;

/* doorbell.c */
void doorbell_ring(struct channel *channel, uint32_t call);
void doorbell_answer_call(struct channel *channel, _Atomic uint32_t *call);
/* Puts the peer among those that polls look at. */
void peer_wake(struct peer *peer);
/* The doorbell rang. */
void peer_heard(struct peer *peer);
void peer_publish_calls(struct peer *peer);
void peer_stop_calls(struct peer *peer);
void peer_trim(struct node *node, struct timer *timer);
/* A CQ has been armed. */
void local_expect_events(struct node *node);
/* The service thread's round. */
void local_tick(struct node *node);
/* Now and then, a poll looks at a peer that is not busy. */
void local_look_around(struct node *node);

/* receive.c */
/* Takes its cells and reads its answers. Returns whether there were any. */
bool peer_serve(struct peer *peer);
/* For ibv_poll_cq(). */
void local_poll(struct node *node);
/* Takes in all that has arrived from busy peers. */
void local_progress(struct node *node);

/* transmit.c */
/* express_send() for what does not fit a cell. */
bool express_send_long(struct qp *qp, const struct ibv_send_wr *wr);
/* Reads the answers to cells before @taken. */
void peer_retire(struct peer *peer, uint32_t taken);
bool peer_collect(struct peer *peer);
void peer_unblock(struct peer *peer);
void peer_overflowed(struct node *node, struct timer *timer);
/* Returns false if it must wait. A datagram that is dropped counts as sent. */
bool datagram_send(struct qp *qp, struct send_wqe *wqe, uint32_t number, bool may_wait);

/* direct.c */
enum direct_result {
	DIRECT_DONE,
	DIRECT_LATER, /* once the ring has drained */
	DIRECT_NO,
};

/* Carries out one-sided work here and now, if that is sure to be right. */
enum direct_result direct_transmit(struct qp *qp, const struct send_wqe *wqe);
/* Posts and completes a plain write of one piece. Returns false if that takes the general path. */
bool direct_write(struct qp *qp, const struct ibv_send_wr *wr);
void direct_open(struct peer *peer, int directory_fd);
void direct_close(struct peer *peer);
/* Unmaps regions that the peer has deregistered. */
void direct_sweep(struct peer *peer);
/* These wait until no peer is copying through a retired key or a closed QP. They drop the lock. */
struct seat *direct_wait_for_key(struct node *node, uint32_t key, bool shared, struct seat *seat,
				 const char *verb);
struct seat *direct_wait_for_qp(struct qp *qp, struct seat *seat, const char *verb);

/* multicast.c */
int multicast_attach(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);
int multicast_detach(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);
void multicast_send(struct qp *qp, struct send_wqe *wqe);
void multicast_deliver(struct node *node, const struct packet *packet, uint32_t source,
		       void *payload);
void multicast_close(struct node *node);

static inline uint32_t cells_in_flight(const struct peer *peer)
{
	return peer->out.position - peer->retired;
}

/* Rings if the other side has asked for it. A store that this races with is found a tick later. */
static ALWAYS_INLINE void doorbell_check(struct channel *channel, _Atomic uint32_t *call)
{
	if (unlikely(atomic_load_explicit(call, memory_order_relaxed) & (CALL_WANTED | CALL_EXACT)))
		doorbell_answer_call(channel, call);
}

/* The longest that polls leave a ring alone. */
#define MOST_QUIET_CYCLES 1500
#define QUIET_STEP 4
/* Four steps up for a near miss and one down otherwise: four first looks in five succeed. */
#define QUIET_RISE 4
#define NEAR_MISS_POLLS 32

/*
 * A look before the reply is there only takes its line from the peer, who must fetch it back to
 * write it. So polls wait for about as long as replies take, which differs between machines.
 */
static ALWAYS_INLINE void await_reply(struct peer *peer)
{
	if (peer->early_looks && peer->early_looks <= NEAR_MISS_POLLS)
		peer->reply_cycles =
			min(peer->reply_cycles + QUIET_RISE * QUIET_STEP, MOST_QUIET_CYCLES);
	else
		peer->reply_cycles -= min(peer->reply_cycles, QUIET_STEP);
	peer->quiet_until = cycles_now() + peer->reply_cycles;
}

/* Cells ahead of the one being filled, to own by the time that they are needed. */
#define PREFETCH_CELLS 4

/* Hands over the cell at out.position, whose packet and place are filled. */
static ALWAYS_INLINE void cell_stamp(struct peer *peer, struct cell *cell)
{
	cell->taken = peer->in.position;
	/* Release: pairs with the acquire in cell_arrived(). */
	atomic_store_explicit(&cell->stamp, ++peer->out.position, memory_order_release);
}

/* Follows cell_stamp(). */
static ALWAYS_INLINE void cell_announce(struct peer *peer)
{
	struct ring *ring = peer->out.ring;

	__builtin_prefetch(&ring->cells[(peer->out.position + PREFETCH_CELLS) % RING_CELLS], 1);
	if (peer->replies && cells_in_flight(peer) == 1)
		await_reply(peer);
	peer->active = true;
	if (unlikely(list_empty(&peer->busy)))
		peer_wake(peer);
	doorbell_check(&peer->out, &ring->responder_call);
}

#endif
