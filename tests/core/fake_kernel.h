/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A stand-in for the kernel, linked into a copy of the library with ld's --wrap. It applies the
 * kernel's framing rules, keeps count of objects and allocations, and fails on request.
 */
#ifndef TESTS_CORE_FAKE_KERNEL_H
#define TESTS_CORE_FAKE_KERNEL_H

#include <stdbool.h>

#include "kernel-headers/uverbs.h"
#include <infiniband/verbs.h>

#define FAKE_MAX_WR 1000
#define FAKE_MAX_SGE 8
#define FAKE_MAX_CQE 5000
#define FAKE_MAX_INLINE 100
#define FAKE_GID_SLOTS 8
#define FAKE_FIRST_GID 6 /* the slots before it are empty; it is 192.0.2.1, the next fe80::1 */
#define FAKE_NODES 8
#define FAKE_EXTENDED(name) (IB_USER_VERBS_EX_CMD_##name | IB_USER_VERBS_CMD_FLAG_EXTENDED)

/* The driver data of a CQ's creation, of an awkward size. The reply is the request plus one. */
struct fake_udata {
	uint32_t words[3];
};

struct fake_kernel {
	/* How it behaves. */
	unsigned int ifindex;	     /* of its GIDs */
	int node_errors[FAKE_NODES]; /* what opening uverbsN gives */
	bool refuses_write;
	bool lacks_ioctl;
	bool lacks_extended;
	bool lacks_optional_access;
	bool writes_short;
	bool unplugged;
	size_t device_reply_size; /* 0 for all of it */
	uint64_t port_speed;	  /* 0 for a kernel with no such method */
	int port_speed_error;
	uint32_t failing_command;
	int failing_error;    /* 0 for none */
	uint32_t failing_wr;  /* counted from 1, within the failing command */
	int countdown;	      /* the allocation or command that brings it to 0 fails */
	uint32_t events_read; /* what a destroy reports */
	enum ibv_qp_state qp_state;
	unsigned int completions; /* waiting to be polled */
	enum ibv_wc_status completion_status;

	/* What it has seen. */
	int objects;
	int allocations;
	unsigned int commands;
	unsigned int commands_by_ioctl;
	uint32_t last_command;
	_Alignas(8) char last_request[4608];
	unsigned int posted;
	uint64_t posted_sum; /* of the requests' ids and their entries' lengths */
	uint32_t last_qp_num;

	/* Where to write events. */
	int async_fd;
	int channel_fd;
};

extern struct fake_kernel fake_kernel;

#endif
