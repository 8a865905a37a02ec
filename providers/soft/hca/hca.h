/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The channel adapter that an open context sees: what all of its lanes share. It changes only with
 * all of them locked.
 */
#ifndef SOFT_HCA_HCA_H
#define SOFT_HCA_HCA_H

#include <infiniband/provider.h>

#include "providers/soft/lane/lane.h"
#include "providers/soft/hca/profile.h"

#define HCA_MAX_LINKS 3

struct packet;
struct responder;

struct hca {
	struct anyverbs_context base;
	const struct profile *profile;
	struct lanes lanes;
	uint32_t number; /* the top bits of its QP numbers */
	pid_t pid;
	bool opened;	   /* ibv_open_device() has got to its end */
	bool allow_direct; /* peers may reach its memory themselves */

	struct directory *directory;
	int directory_fd;
	struct qp **qps; /* by index */
	struct list all_qps;
	struct qp *gsi_qp; /* sends and receives as QP 1 */
	bool has_had_ud_qp;
	/* The socket by which others join its UDP port, or -1. Read without a lock. */
	atomic_int port_listener_fd;

	/* Of the layers above. */
	struct port *ports;
	struct key_table *keys;
	struct srq_table *xrc_srqs; /* NULL until there is one */
	struct link *links[HCA_MAX_LINKS];
	void (*gids_changed)(struct hca *hca); /* tells the links, with all lanes locked */
	struct faults *faults;		       /* NULL unless one is in force or waiting */
	struct capture *capture;	       /* NULL unless there is a file */
	/* NULL unless checking is on. It calls responder_receive(), and so sees every request. */
	uint32_t (*checked_receive)(struct responder *responder, const struct packet *packet,
				    uint32_t source, void *payload);
	/* Set with that. It sees a write too, if it allows it to be placed in a batch. */
	bool (*checked_write)(struct responder *responder, const struct packet *packet);

	uint64_t random[32];
	unsigned int random_left;
};

static inline struct hca *to_hca(struct ibv_context *context)
{
	return (struct hca *)context;
}

static inline const struct ibv_device_attr *hca_limits(const struct hca *hca)
{
	return &hca->profile->device.orig_attr;
}

static inline const char *hca_name(const struct hca *hca)
{
	return hca->profile->name;
}

/* The lane whose thread and timers serve what belongs to no queue. */
static inline struct lane *hca_first_lane(const struct hca *hca)
{
	return hca->lanes.lane[0];
}

static inline bool hca_is_inherited(const struct hca *hca)
{
	return hca->lanes.inherited;
}

/* Returns 0 or a negative errno. Either way, hca_close() and hca_free() must follow. */
int hca_open(struct hca *hca, const struct profile *profile);
/* Closes its descriptors. What remains is safe to use, and reaches nobody. */
void hca_close(struct hca *hca);
void hca_free(struct hca *hca);
/* Returns a lane that has yet to be added, or NULL with errno set. */
struct lane *hca_new_lane(struct hca *hca);

/* For a control verb: locks all lanes, and first receives what has arrived. */
void hca_lock(struct hca *hca);
void hca_unlock(struct hca *hca);

uint64_t hca_random(struct hca *hca);
/* Under any lane. */
void hca_raise_event(struct hca *hca, struct ibv_async_event event);

#define INHERITED_REASON                                                                          \
	"this context of %s was opened before fork() and is the parent's; open the device again " \
	"in the child"
#define LOST_REASON                                                                        \
	"the program has closed a descriptor of this context of %s, as closefrom() does; " \
	"open the device again"
/* 0, or a negative errno with one of those reasons. */
int hca_check_owner(const struct hca *hca);
/* Returns -errno, with a reason that says @what could not be done. */
int hca_fail(const struct hca *hca, const char *what) COLD;

#endif
