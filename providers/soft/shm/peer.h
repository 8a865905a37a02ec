/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer is a lane of some context of this host, as one lane of ours sees it. */
#ifndef SOFT_SHM_PEER_H
#define SOFT_SHM_PEER_H

#include <sys/socket.h>

#include "providers/soft/abi/hello.h"
#include "providers/soft/abi/ring.h"
#include "providers/soft/shm/datagram.h"
#include "providers/soft/shm/shm.h"
#include "providers/soft/shm/wake.h"

struct ring_end {
	struct ring *ring; /* NULL until it is there */
	uint32_t position; /* of the next entry to fill, or to consume */
	uint32_t notified; /* the notify word that the last doorbell was for */
	struct watch socket;
};

/* What a requester remembers of an entry, out of its peer's reach. */
struct tx_entry {
	struct qp *qp;	 /* NULL if no response is wanted */
	uint32_t place;	 /* as in the ring */
	uint32_t offset; /* of this packet in its message */
	uint32_t length;
	uint32_t data_end; /* data is free up to here once the entry is consumed */
	bool plain;	   /* success completes a request, and there is no more to do */
	bool last;
	bool fetch;
	bool marker; /* a migrating QP waits for it, and wants nothing else of it */
};

/* See write_stream.h. */
struct write_stream {
	uint64_t last_write; /* in cycles */
	uint32_t offer;
	uint16_t writes; /* that have come close together since then */
	uint8_t backoff;
	bool offered; /* and there has been no pause since */
};

struct peer {
	struct list busy;
	struct ring_end in;
	struct ring_end out;
	struct lane *lane;
	struct link *link;
	uint32_t retired; /* entries of out whose response was read */
	uint32_t waited;  /* polls since one was */
	bool replies; /* its entries have lately brought the count, sooner than ring->consumed did
		       */
	bool long_replies;     /* the last did not fit its entry */
	uint32_t stream_start; /* in.position when we last sent it an entry, */
	uint32_t stream_out;   /* and out.position then */
	uint64_t quiet_until;  /* polls leave its ring alone, unless this is 0 */
	uint64_t waiting_since;
	uint32_t early_polls; /* that came before the last reply */
	uint32_t reply_cycles;

	uint32_t data_head;
	uint32_t data_tail;
	uint32_t notify; /* our notify word */
	uint32_t polls_at_doorbell;
	uint32_t doorbells;  /* since we began to ask for them */
	bool active;	     /* since the last tick */
	bool dropping;	     /* it has stopped, and datagrams do not wait for it */
	bool has_directory;  /* we gave it ours */
	struct list blocked; /* QPs that wait for room */
	const char *broken;  /* what it did wrong, for which it is about to be dropped */

	const struct directory *directory; /* if direct access is open to us */
	struct guard_page *guard;	   /* in its memory */
	pid_t task;			   /* by which the kernel finds that memory */
	bool process_vm_denied;
	struct file_mappings files;
	int moved_fd; /* the file that it has moved ranges to, or -1 */

	struct write_stream stream; /* of ours */
	uint32_t offer_seen;	    /* of its stream */
	uint32_t polling;	    /* our responder_polling word */
	struct file_buffer in_file; /* see ring_file.h */

	struct sent_headers sent_headers;
	struct received_headers received_headers;
	struct peer_wake wake;

	struct shm_lane *shm_lane;
	struct list member;
	struct peer *next; /* of the same context */
	uint32_t number;   /* that context's */
	uint32_t remote_lane;
	pid_t pid;
	uid_t uid;
	uint64_t active_at;
	struct timer ring_full; /* runs while a datagram waits for room */
	struct timer trim;
	struct timer resend_hello;
	int ring_fd;	     /* of out, until it has been passed */
	bool hello_pending;  /* our reply to its hello */
	bool hello_received; /* its reply to ours */
	bool lost;
	struct tx_entry tx[RING_ENTRIES];
};

static inline uint32_t entries_in_flight(const struct peer *peer)
{
	return peer->out.position - peer->retired;
}

/* Whether all of our entries before @position have been retired. */
static inline bool is_retired(const struct peer *peer, uint32_t position)
{
	return position - peer->retired - 1 >= entries_in_flight(peer);
}

/* The peer with a ring from us, or NULL with errno set. ECONNREFUSED means no such context. */
struct peer *peer_connect(struct shm_lane *shm_lane, uint32_t number, uint32_t remote_lane);
bool peer_has_hung_up(const struct peer *peer);
/* It has broken the protocol, as @what says, and will be dropped. */
void peer_break(struct peer *peer, const char *what) COLD;

/* The rest need all lanes locked. */
/*
 * Takes over @socket, on which @hello has brought @ring_fd, if it makes a peer of it. Returns 0,
 * whether or not it does, or a negative errno if that cannot be settled for now.
 */
int peer_accept(struct shm *shm, struct watch *socket, const struct hello *hello, int ring_fd);
/* Drops that context's peers if it has gone, though no service thread has noticed yet. */
void peers_check(struct shm *shm, uint32_t number);
/* Tells peers that what follows is an orderly end. */
void peers_mark_closed(struct shm_lane *shm_lane);
void peer_free(struct peer *peer);
/* For shm->fail_orphans. */
void fail_orphaned_qps(struct lane *lane, struct timer *timer);

#endif
