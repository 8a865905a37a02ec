/* SPDX-License-Identifier: BSD-2-Clause */
/* The responder's part of a write whose bytes a link places itself, several in one system call. */
#ifndef SOFT_TRANSPORT_ACCEPTED_WRITE_H
#define SOFT_TRANSPORT_ACCEPTED_WRITE_H

#include "providers/soft/transport/responder.h"

/* A responder as it was before a packet, and what that packet's completion needs. */
struct accepted_write {
	struct responder *responder;
	const struct recv_wqe *receive; /* that immediate data has taken, or NULL */
	uint32_t immediate;
	uint32_t length;
	bool solicited;
	uint64_t messages;
	uint64_t bytes;
	uint32_t psn;
	uint32_t offset;
	bool in_message;
};

/*
 * If @packet is of a plain write, or all of one with immediate data, and only unmapped memory can
 * fail it, this counts it as done and returns where its bytes go. One of the next two then follows,
 * in the same hold of the lane. Otherwise it returns NULL.
 */
void *responder_accept_write(struct responder *responder, const struct lane *lane,
			     const struct packet *packet, struct accepted_write *accepted);
/* Its bytes are in place. */
void responder_finish_write(const struct accepted_write *accepted);
/* For a packet whose bytes could not be placed after all. The latest comes first. */
void responder_take_back(const struct accepted_write *accepted);

#endif
