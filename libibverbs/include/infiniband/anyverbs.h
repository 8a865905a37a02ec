/* SPDX-License-Identifier: BSD-2-Clause */
/* What anyverbs adds to the verbs interface: reasons, logging, names and facts about devices. */
#ifndef INFINIBAND_ANYVERBS_H
#define INFINIBAND_ANYVERBS_H

#include <stdarg.h>
#include <stdbool.h>

#include <infiniband/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ANYVERBS_PRINTF(string, first) __attribute__((format(printf, string, first)))

/* A string that is returned by value, so that f(x).text can be an argument of printf(). */
struct anyverbs_text {
	char text[768];
};

/* The library's release, such as "0.1.0". */
const char *anyverbs_version(void);

/*
 * Why this thread's latest failing call failed, as "verb: cause", or "" if none has. Like errno,
 * it is not cleared by a success. The text lasts until the thread's next failure.
 */
const char *anyverbs_last_error(void);

/*
 * Why @qp last completed a request in error, or "" if it has not since it was created or reset.
 * It is always "" on a device that the system's library drives.
 * The flushes that follow an error do not replace its reason. The text belongs to this thread
 * and lasts until it calls this function again.
 */
const char *anyverbs_qp_last_error(struct ibv_qp *qp);

/* The provider that drives @device, such as "rxe". */
const char *anyverbs_device_provider(struct ibv_device *device);

/* Whose provider that is: "own", or "system" for one of the distribution's libibverbs. */
const char *anyverbs_device_driver(struct ibv_device *device);

/* Why, such as "ANYVERBS_DRIVER is own". */
const char *anyverbs_device_driver_reason(struct ibv_device *device);

/* What its provider wants users of @device to know, or "". */
const char *anyverbs_device_note(struct ibv_device *device);

/* Whether @device lives in a provider and is unknown to the kernel. */
bool anyverbs_device_is_software(struct ibv_device *device);

enum anyverbs_problem_kind {
	ANYVERBS_PROBLEM_NO_MODULE,	/* the kernel offers the device no user-space interface */
	ANYVERBS_PROBLEM_NO_NODE,	/* its file in /dev/infiniband is absent or wrong */
	ANYVERBS_PROBLEM_NO_PERMISSION, /* this user may not open that file */
	ANYVERBS_PROBLEM_NO_PROVIDER,	/* no provider for its kernel driver is installed */
	ANYVERBS_PROBLEM_BAD_PROVIDER,	/* a provider was found, and could not be used */
};

/* Something that keeps a device out of ibv_get_device_list(). */
struct anyverbs_problem {
	enum anyverbs_problem_kind kind;
	const char *device; /* its name, or "" for a provider of software devices */
	const char *driver; /* its kernel driver, or "" when that is not known */
	const char *reason;
};

/*
 * Looks for devices as ibv_get_device_list() does, printing nothing, and calls @visit for each
 * problem. The strings last for that call. Returns the number of problems, or -1 with errno set.
 */
int anyverbs_list_problems(void (*visit)(const struct anyverbs_problem *problem, void *argument),
			   void *argument);

/* ANYVERBS_LOG chooses one of these, and with it all that come before. */
enum anyverbs_log_level {
	ANYVERBS_LOG_OFF,
	ANYVERBS_LOG_WARN,  /* why a call or a request failed; rate-limited */
	ANYVERBS_LOG_DEBUG, /* what the library found and chose */
	ANYVERBS_LOG_TRACE, /* each control verb, with its arguments, result and time */
};

bool anyverbs_log_enabled(enum anyverbs_log_level level);

/* Writes a line to standard error if @level is enabled. No newline is needed; errno is kept. */
void anyverbs_log(enum anyverbs_log_level level, const char *format, ...) ANYVERBS_PRINTF(2, 3);

/* The same, whatever the level, for what a user must know. Only ANYVERBS_LOG=off silences it. */
void anyverbs_log_unasked(const char *format, ...) ANYVERBS_PRINTF(1, 2);

/*
 * For libraries above this one, and for a provider's fast path: makes "@verb: @format" this
 * thread's last error, logs it as a warning, and sets errno to @error, which is positive.
 * Returns @error. An argument may be anyverbs_last_error() itself.
 */
int anyverbs_set_error(const char *verb, int error, const char *format, ...) ANYVERBS_PRINTF(3, 4)
	__attribute__((cold));
int anyverbs_set_errorv(const char *verb, int error, const char *format, va_list arguments)
	ANYVERBS_PRINTF(3, 0) __attribute__((cold));

/* Sets of constants that can be spelled as in a program's source. */
enum anyverbs_names {
	/* Values, for anyverbs_name(). */
	ANYVERBS_NAMES_QP_STATE,
	ANYVERBS_NAMES_QP_TYPE,
	ANYVERBS_NAMES_WR_OPCODE,
	ANYVERBS_NAMES_WC_STATUS,
	ANYVERBS_NAMES_WC_OPCODE,
	ANYVERBS_NAMES_EVENT,
	ANYVERBS_NAMES_MTU,
	ANYVERBS_NAMES_PORT_STATE,
	ANYVERBS_NAMES_GID_TYPE,
	ANYVERBS_NAMES_SRQ_TYPE,
	ANYVERBS_NAMES_ERRNO,
	/* Bits, for anyverbs_flag_names(). */
	ANYVERBS_NAMES_ACCESS,
	ANYVERBS_NAMES_QP_ATTR_MASK,
	ANYVERBS_NAMES_QP_INIT_MASK,
	ANYVERBS_NAMES_QP_CREATE_FLAGS,
	ANYVERBS_NAMES_SEND_OPS,
	ANYVERBS_NAMES_SEND_FLAGS,
	ANYVERBS_NAMES_CQ_WC_FLAGS,
	ANYVERBS_NAMES_CQ_FLAGS,
	ANYVERBS_NAMES_DEVICE_CAPS,
};

/* Such as "IBV_QPS_RTR". A value that has no name gives "unknown". */
const char *anyverbs_name(enum anyverbs_names set, uint64_t value);

/* Such as "IBV_QP_STATE | IBV_QP_PORT". Bits that have no name are in hexadecimal; none is "0". */
struct anyverbs_text anyverbs_flag_names(enum anyverbs_names set, uint64_t flags);

/* @gid as an IPv6 address, or as the IPv4 address that it maps. */
struct anyverbs_text anyverbs_gid_text(const union ibv_gid *gid);

#ifdef __cplusplus
}
#endif

#endif
