/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The responder's part between hosts. responder.c minds the order of requests, and transport/ does
 * their work. response.c sends what is due, in order.
 */
#ifndef SOFT_ROCE_RESPONDER_H
#define SOFT_ROCE_RESPONDER_H

#include "providers/soft/format/roce_packet.h"
#include "providers/soft/hca/port.h"
#include "providers/soft/transport/responder.h"

struct roce_lane;

/* What it takes to respond to a read, an atomic or a flush, for the first time or again. */
struct responder_resource {
	uint64_t address; /* or what an atomic found */
	uint32_t rkey;
	uint32_t pd;
	uint32_t length;
	uint32_t psn;
	uint8_t opcode;
	uint8_t mtu;
	bool answered;
};

/* When delayed ACKs are sent. All but the first leave some to go with the program's reply. */
enum ack_flush {
	ACKS_ALL,
	ACKS_AFTER_POLL,
	ACKS_AFTER_WAKEUP,
};

struct roce_responder {
	struct responder *transport;
	struct roce_lane *lane;
	const struct path *path;
	/* What is left of a write. */
	uint64_t write_address;
	uint32_t write_rkey;
	uint32_t write_length;
	uint32_t early_psn; /* the latest that came too early */
	uint32_t msn;
	uint8_t route_mtu; /* what a peer that does not say is taken to use */
	uint8_t zero_ids;
	bool nak_sent;	     /* for the PSN that it expects */
	bool received;	     /* a message, since we last sent one */
	uint8_t ack_waits;   /* up to this enum ack_flush, since the program replies at once */
	uint64_t written_at; /* when a short write came, if one has since we last sent */
	struct list delayed_ack;

	/* The last MAX_RD_ATOMIC, once there has been one. Counters run freely. */
	struct responder_resource *resources;
	uint64_t resource_count;
	/* Responses are due from due_psn, which is of this resource, up to due_end. */
	uint64_t due_resource;
	uint32_t due_psn;
	uint32_t due_end;
	bool due_is_first;
	uint8_t held_syndrome; /* of the ACK or NAK that must follow them, or 0 */
	struct timer timer;
};

/* responder.c */
void roce_responder_init(struct roce_responder *in, struct responder *transport,
			 struct roce_lane *lane, const struct path *path, enum ibv_mtu route_mtu);
void roce_responder_move(struct roce_responder *in, struct roce_lane *lane);
void roce_responder_close(struct roce_responder *in);
/* @packet may stand for @count of one write, the first of @stride bytes. False if malformed. */
bool roce_take_request(struct roce_responder *in, const struct roce_packet *packet, uint32_t count,
		       uint32_t stride);
/* What that does with a duplicate, or with a packet that follows a gap. */
void roce_take_out_of_order(struct roce_responder *in, const struct roce_packet *packet);
void roce_take_datagram(struct roce_lane *lane, struct qp *qp, const struct ip_udp *ip,
			const struct roce_packet *packet);

/* response.c */
/* Where to describe a new request for respond_to_new(), or NULL if it must be sent again later. */
struct responder_resource *response_reserve(struct roce_responder *in);
void respond_to_new(struct roce_responder *in);
/* From the record, so that an atomic runs once however often it is asked for. */
void respond_to_duplicate(struct roce_responder *in, const struct roce_packet *packet);
void respond_with_ack(struct roce_responder *in);
/* For the PSN that it expects. */
void respond_with_nak(struct roce_responder *in, uint8_t syndrome);
void response_timer_expired(struct lane *lane, struct timer *timer);
/* The QP has just added a request to the batch. */
void roce_add_ack_to_reply(struct roce_responder *in);
void roce_flush_acks(struct roce_lane *lane, enum ack_flush when);

#endif
