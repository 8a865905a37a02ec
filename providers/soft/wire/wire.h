/* SPDX-License-Identifier: BSD-2-Clause */
/* The link to other hosts: RoCE v2 through UDP sockets. All of it runs under the node's lock. */
#ifndef SOFT_WIRE_WIRE_H
#define SOFT_WIRE_WIRE_H

#include <netinet/in.h>

#include "providers/soft/complete.h"
#include "providers/soft/wire/link.h"
#include "providers/soft/wire/roce.h"

/* What one system call can carry, on every kernel that can segment. */
#define TRAIN_BYTES 65000
#define TRAIN_PACKETS 64
#define SOCKET_BUFFER_BYTES (4 << 20)
#define OUTLETS 16
#define MAD_BYTES 256
#define BOARD_NOTICES 1024
#define FLOW_INFO_OPTION 11 /* IPV6_FLOWINFO, which libc does not name */

union inet_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct route {
	struct envelope envelope; /* without the source port, which is the outlet's */
	uint32_t ifindex;
	uint32_t qp_num;
};

/* A socket that only sends. Its defaults are those of its first route. */
struct outlet {
	int fd;
	uint16_t port;
	uint8_t hop_limit;
	uint8_t traffic_class;
};

/* Packets on one route that leave in one call: all as long as the first, but for the last. */
struct train {
	struct route route;
	uint32_t count;
	uint32_t size;
	uint32_t stride;
	uint8_t bytes[TRAIN_BYTES];
};

enum group_descriptor {
	GROUP_DOOR,	 /* listens for newcomers, whom any member lets in */
	GROUP_VAULT_IN,	 /* a pair of sockets, in whose queue */
	GROUP_VAULT_OUT, /* the UDP sockets lie */
	GROUP_TABLE,
	GROUP_BELL, /* an eventfd: the board has a new notice */
	GROUP_DESCRIPTORS
};

/* A node's share in the host's UDP port. */
struct membership {
	int fds[GROUP_DESCRIPTORS];
	int claim_fd;
	struct group_table *table;
	struct watch door;
	struct watch bell;
	struct watch own;    /* packets for our QPs */
	struct watch common; /* for QP 1, and for nobody */
	uint32_t seen[BOARD_NOTICES];
};

enum drop {
	DROP_MALFORMED,
	DROP_CORRUPT,
	DROP_STRAY,
	DROPS
};

struct wire {
	struct extension extension;
	struct node *node;
	struct list member; /* of the process's */
	struct membership group;
	struct outlet outlets[2][OUTLETS]; /* IPv6, then IPv4 */
	struct list debtors;		   /* flows that owe an acknowledgement */
	atomic_bool withholding;	   /* a poll has left some unpaid */
	bool may_segment;
	int send_error; /* of the last train */
	uint64_t drops[DROPS];

	/* Who reads the socket: see input.c. */
	struct timer tick;
	bool shows_headers;
	bool muted;
	bool active;
	bool asked;	/* a request has come */
	bool streaming; /* a long train has come */
	uint32_t polls;
	uint64_t polled_at;
	uint64_t active_at;
	uint64_t trust_at;

	struct train train;
};

/* The sending half of an RC QP. PSNs run: oldest <= cursor <= sq.psn <= furthest. */
struct outbound {
	uint32_t oldest;       /* not acknowledged */
	uint32_t cursor;       /* the next to be sent again, */
	uint32_t cursor_index; /* and a request that is not after its own */
	uint32_t furthest;
	uint32_t reads; /* and atomics, that are not answered */
	uint32_t window;
	uint32_t threshold; /* up to which the window doubles */
	uint32_t credit;    /* towards its next step after that */
	uint32_t timed_psn;
	uint32_t refused_psn; /* what the peer expects, if that is nothing that we sent */
	bool running;	      /* the PSNs above are set */
	bool begun;	      /* they have been, at some time */
	bool recovering;      /* has gone back, and nothing new is acknowledged yet */
	bool refused;
	uint8_t backoff;
	uint64_t timed_at; /* when timed_psn left, or 0 */
	uint64_t round_trip;
	uint64_t probe_at;
	uint64_t attempt_at; /* when the attempt that retry_cnt counts began */
	struct timer timer;
};

/* What is left of a one-sided request. */
struct remainder {
	uint64_t address;
	uint32_t rkey;
	uint32_t length;
};

/* The receiving half of a connected QP. */
struct inbound {
	struct remainder write;
	struct remainder read;
	uint32_t read_psn;
	bool read_begun;
	bool complained; /* has sent a NAK for the PSN that it expects */
	bool replies;	 /* the program answers at once, so an acknowledgement can ride along */
	bool heard;	 /* a message has come since we last sent one */
	uint8_t zero_ids;
	uint32_t stray_psn; /* the latest that came too early */
	uint32_t msn;
	struct list debt;
	struct timer timer;
	uint64_t atomics; /* how many there have been */
	struct {
		uint32_t psn;
		uint64_t original;
	} results[MAX_READS];
};

struct flow {
	struct qp *qp;
	struct outbound out;
	struct inbound in;
};

static inline uint32_t expected_psn(const struct qp *qp)
{
	return atomic_load_explicit(&qp->gate->psn, memory_order_relaxed);
}

/* group.c */
/* Returns 0 or a negative errno. Either way, group_leave() must follow. */
int group_join(struct wire *wire);
void group_leave(struct wire *wire);
/* Shows a datagram for QP 1 to every member. */
void group_post(struct wire *wire, const struct envelope *envelope, const struct frame *frame);

/* output.c */
struct route route_of(const struct node *node, const struct path *path, uint32_t qp_num);
/* Returns the address's length. */
socklen_t inet_address_of(union inet_address *address, const union ibv_gid *gid, uint16_t port,
			  uint32_t ifindex);
void set_option(int fd, int level, int name, int value);
/* NULL, with errno set, if there is none and none can be made. */
struct outlet *outlet_for(struct wire *wire, const struct route *route);
/* Puts @frame on the train, and returns where its payload belongs. */
uint8_t *output_add(struct wire *wire, const struct route *route, const struct frame *frame);
/* Takes the last one off again. */
void output_retract(struct wire *wire, const struct frame *frame);
/* output_add() for a connected QP, which supplies the transport and the destination. */
uint8_t *output_to_peer(struct qp *qp, struct frame *frame);
void output_flush(struct wire *wire);

/* input.c */
void input_init(struct wire *wire);
/* Whether the socket reports what only a datagram's GRH and a capture need. */
void input_show_headers(int fd, bool show);
void input_ready(struct node *node, struct watch *watch);
/* Takes in what has arrived for our QPs. Returns whether there was anything. */
bool input_drain(struct wire *wire);
/* There is traffic, so polls should look at the socket. */
void input_expect(struct wire *wire);
void input_drop(struct wire *wire, enum drop why, const struct envelope *envelope) COLD;

/* send.c */
void outbound_init(struct flow *flow);
bool outbound_transmit(struct qp *qp, struct send_wqe *wqe);
void outbound_forget(struct flow *flow);
void outbound_take_answer(struct flow *flow, const struct frame *frame);

/* answer.c */
void inbound_init(struct flow *flow);
/* @frame may stand for @packets of one write. Returns false if it is malformed. */
bool inbound_take_request(struct flow *flow, const struct frame *frame, uint32_t packets);
void inbound_take_datagram(struct qp *qp, const struct envelope *envelope,
			   const struct frame *frame);
/* Puts the acknowledgement that is owed, if one is, on the train. */
void inbound_pay(struct flow *flow);

/* capture.c */
int capture_open(struct node *node);
void capture_packet(struct node *node, const struct envelope *envelope, uint16_t id,
		    const uint8_t *bytes, size_t size);

#endif
