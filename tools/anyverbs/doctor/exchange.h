/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What --to and --serve say to each other, and what both need for it.
 *
 * The client connects, and writes and reads the server's FIRST area. It then sends its own FIRST.
 * The server reads that area too, writes what it read to the client's WRITTEN, sends back what it
 * received, and sends its MTUs. The client compares everything.
 *
 * A client that cannot connect asks why over TCP. The server writes a struct view, and reads
 * nothing.
 */
#ifndef TOOLS_ANYVERBS_DOCTOR_EXCHANGE_H
#define TOOLS_ANYVERBS_DOCTOR_EXCHANGE_H

#include <rdma/rdma_cma.h>

#include "doctor.h"

/* These differ, since on iWARP the connection manager's ports are TCP's. */
#define SERVICE_PORT 14791
#define VIEW_PORT ROCE_PORT
/* Its last character is the version. It fills its field, with no null byte. */
#define MAGIC "avdoctr1"
#define AREA_BYTES 65536
#define QUEUE_DEPTH 32
#define SESSION_SECONDS 30
#define REMEMBERED_REQUESTS 16

/* The private data of a request, and of its acceptance. */
struct greeting {
	char magic[8];
	__be64 address; /* of struct memory */
	__be32 rkey;
	uint32_t token; /* tells one client's requests from another's */
};

struct mtus {
	__be32 path;
	__be32 interface;
};

enum area {
	FIRST,
	READ_BACK,
	WRITTEN,
	RECEIVED,
	AREAS
};

struct memory {
	uint8_t areas[AREAS][AREA_BYTES];
	struct mtus mtus;
};

/* What became of a datagram. All zero if nothing is known. */
struct refusal {
	union ibv_gid from; /* the sender of the ICMP error; zero if it could not be sent */
	uint8_t kind;
	uint8_t reserved[7];
};

enum {
	REFUSAL_NONE,
	REFUSAL_UNSENT,
	REFUSAL_PORT,
	REFUSAL_PROHIBITED,
	REFUSAL_HOST,
	REFUSAL_NET
};

/* How the server sees a client. */
struct view {
	char magic[8];
	union ibv_gid client, server;
	struct request {
		uint32_t token;
		struct refusal refusal; /* of a datagram to its sender's port 4791 */
	} requests[REMEMBERED_REQUESTS];
	char inability[255]; /* why no device of the server can answer, or "" */
};

/* One side of a connection. */
struct endpoint {
	struct rdma_cm_id *id;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct memory *memory;
	struct greeting peer;
};

/* exchange.c. Where these return false, anyverbs_last_error() says why. */
int64_t now_ms(void);
/* Whether @fd had one of @events, or an error, by @deadline. */
bool await_fd(int fd, short events, int64_t deadline);
/* Gives @end->id a QP, on zeroed memory of its own, and fills in @greeting. */
bool endpoint_open(struct endpoint *end, struct greeting *greeting);
/* Destroys the id too. */
void endpoint_close(struct endpoint *end);
/* Whether @event carries a greeting of this version, which is then in @end->peer. */
bool endpoint_take_greeting(struct endpoint *end, const struct rdma_cm_event *event);
bool endpoint_receive(struct endpoint *end, void *into, uint32_t length);
bool endpoint_post(struct endpoint *end, enum ibv_wr_opcode opcode, void *local, uint32_t length,
		   enum area remote);
/* Takes one event from the completion channel, and asks for the next. */
bool endpoint_rearm(struct endpoint *end);
struct anyverbs_text endpoint_failure(const struct endpoint *end, const struct ibv_wc *wc);

/* obstacle.c */
/*
 * Sends an empty datagram to port 4791 of @peer, and returns the socket, or -1 if it is refused.
 * Hosts limit their ICMP errors, so it should go ahead of the connection manager's messages.
 */
int datagram_send(const struct sockaddr *peer);
/* Waits until @deadline for an ICMP error. */
struct refusal datagram_refusal(int fd, int64_t deadline);

/* A request that led to no connection. */
struct attempt {
	const struct route *route;
	uint32_t token;
	int datagram; /* from datagram_send() */
	int64_t deadline;
	bool roce;
	bool no_listener; /* says the peer's connection manager */
	const char *reason;
};

/* Gives one finding. Port 4791 of this host must still be open. */
void explain_attempt(const struct attempt *attempt);

#endif
