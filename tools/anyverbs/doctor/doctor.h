/* SPDX-License-Identifier: BSD-2-Clause */
/* The parts of anyverbs doctor. */
#ifndef TOOLS_ANYVERBS_DOCTOR_DOCTOR_H
#define TOOLS_ANYVERBS_DOCTOR_DOCTOR_H

#include <netinet/in.h>
#include <sys/socket.h>

#include "tools/common.h"

enum level {
	LEVEL_OK,
	LEVEL_NOTE,    /* as it should be, and worth knowing */
	LEVEL_WARNING, /* some programs will fail, or be slow */
	LEVEL_FAILURE, /* a device cannot be used */
	LEVELS
};

#define ROCE_PORT 4791

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
	struct sockaddr_storage storage;
};

/* How this host would send to the address of --to. */
struct route {
	union address peer;
	union ibv_gid destination;
	union ibv_gid source;
	int mtu;
	bool served; /* by some device */
};

/* A port, and how it reaches itself. */
struct loop {
	struct ibv_device *device;
	uint8_t port;
	struct ibv_port_attr attr;
	struct ibv_gid_entry gid;
};

/* main.c */
/* Later findings are about @name: a device, a port or the machine. */
void subject(const char *name);
/* @fix is "" if there is nothing to do. */
void finding(enum level level, const char *check, const char *fix, const char *format, ...)
	PRINTF(4, 5);
struct anyverbs_text text_of(const char *format, ...) PRINTF(1, 2);
/*
 * Runs @probe in a child, so that a crash, a hang or a sandbox's kill is only a finding. Returns
 * what it gave to probe_fail(), or "" if it returned. It need free nothing.
 */
struct anyverbs_text probe_run(void (*probe)(const void *argument), const void *argument);
_Noreturn void probe_fail(const char *format, ...) PRINTF(1, 2);

/* machine.c. The first returns how many devices are present but unusable. */
int check_discovery(const char *only);
void check_idle_cards(void);
void check_kernel_services(void);
void check_soft_ways(void);

/* route.c */
union ibv_gid gid_of(const struct sockaddr *address);
struct anyverbs_text address_text(const struct sockaddr *address);
union address address_with_port(const struct sockaddr *address, uint16_t port);
/* Exits if @address is none. Returns false, with a finding, if there is no route. */
bool route_find(const char *address, struct route *route);
/* 0 if it is not known. */
int interface_mtu(const char *name);
/* The MTU of the path to @peer as far as it is known, and of the interface where it starts. */
void path_mtus(const struct sockaddr *peer, int *path, int *interface);

/* port.c */
bool is_roce(struct ibv_device *device, const struct ibv_port_attr *attr);
/* @route may be NULL. */
void check_device(struct ibv_device *device, struct route *route);

/* transfer.c */
void check_transfer(const struct loop *loop);

/* peer.c. @only, here and below, is the name of --device or NULL. */
void check_peer(const struct route *route, const char *only);

/* serve.c */
_Noreturn void serve(const char *only);

#endif
