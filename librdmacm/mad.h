/* SPDX-License-Identifier: BSD-2-Clause */
/* InfiniBand's connection messages, and their form on the wire: management datagrams (MADs). */
#ifndef LIBRDMACM_MAD_H
#define LIBRDMACM_MAD_H

#include <stddef.h>

#include "librdmacm/address.h"

#define MAD_SIZE 256

/* The addresses and the source port, at the front of a request's private data. */
#define MAD_IP_HEADER_SIZE 36

/* The attribute IDs of the CM's management class. */
enum mad_kind {
	MAD_REQ = 0x10,	     /* request */
	MAD_MRA = 0x11,	     /* message received: the answer will take a while */
	MAD_REJ = 0x12,	     /* rejection */
	MAD_REP = 0x13,	     /* reply */
	MAD_RTU = 0x14,	     /* ready to use */
	MAD_DREQ = 0x15,     /* request to disconnect */
	MAD_DREP = 0x16,     /* and its reply */
	MAD_SIDR_REQ = 0x17, /* service ID resolution, for a datagram service */
	MAD_SIDR_REP = 0x18, /* and its reply */
};

/* The reason of a REJ. */
enum {
	REJ_NO_RESOURCES = 3,
	REJ_TIMEOUT = 4,
	REJ_INVALID_SERVICE_ID = 8,
	REJ_INVALID_TRANSPORT_TYPE = 9,
	REJ_STALE_CONN = 10,
	REJ_INVALID_GID = 12,
	REJ_INVALID_MTU = 26,
	REJ_CONSUMER_DEFINED = 28,
	REJ_INVALID_CLASS_VERSION = 31,
	REJ_VENDOR_OPTION_NOT_SUPPORTED = 35,
};

/* The status of a SIDR_REP. */
enum {
	SIDR_SUCCESS = 0,
	SIDR_UNSUPPORTED = 1,
	SIDR_REJECT = 2,
	SIDR_UNSUPPORTED_VERSION = 5,
};

/* Our vendor_options where there is no listener: there is one, but only for its own host. */
#define MAD_LISTENER_IS_LOCAL 0x41560001

/* What a REJ or an MRA answers. */
enum {
	RESPONSE_TO_REQ = 0,
	RESPONSE_TO_REP = 1,
	RESPONSE_TO_OTHER = 2
};

enum {
	TRANSPORT_RC = 0,
	TRANSPORT_UC = 1,
	TRANSPORT_EXTENDED = 3
};
enum {
	EXTENDED_XRC = 1
};

/*
 * Any message, in host order. Each kind has some of the fields. "Local" is the sender's side.
 * Times are 4.096 us * 2^n.
 */
struct mad {
	uint64_t transaction;
	uint64_t service_id; /* port space << 16 | port */
	uint64_t guid;	     /* the sender's */
	uint32_t kind;
	uint32_t local_comm_id;
	uint32_t remote_comm_id; /* 0 until it is known */
	uint32_t status;
	uint32_t response_to;
	uint32_t qpn;
	uint32_t xrc_qpn;
	uint32_t qkey;
	uint32_t process; /* the sender's: see util/probe.h. A kernel says 0 */
	uint32_t psn;
	uint32_t responder_resources;
	uint32_t initiator_depth;
	uint32_t transport;
	uint32_t extended_transport;
	uint32_t flow_control;
	uint32_t retry_count;
	uint32_t rnr_retry_count;
	uint32_t srq;
	uint32_t remote_cm_timeout; /* how long the receiver may take to answer */
	uint32_t local_cm_timeout;  /* and the sender */
	uint32_t service_timeout;   /* of an MRA */
	uint32_t cm_retries;
	uint32_t pkey;
	uint32_t mtu;
	uint32_t lids;
	uint32_t flow_label;
	uint32_t traffic_class;
	uint32_t hop_limit;
	uint32_t ack_timeout;
	uint32_t ack_delay;  /* of a REP: its sender's local_ca_ack_delay */
	uint32_t ari_length; /* of a REJ that has the GUID as additional information */
	uint32_t vendor;
	uint32_t vendor_options;
	uint32_t scope; /* not sent: the interface by which it came, if it is link-local */
	union ibv_gid local_gid;
	union ibv_gid remote_gid;
	uint8_t private_data[224];
};

size_t mad_private_size(enum mad_kind kind);
void mad_encode(const struct mad *message, uint8_t bytes[MAD_SIZE]);

/* False for anything but a message of a kind above, in the one version that there is. */
bool mad_decode(const uint8_t bytes[MAD_SIZE], struct mad *message);

/* The service of a request, and the IP header in its private data. */
void mad_set_addresses(struct mad *request, uint16_t space, const union address *source,
		       const union address *destination);
bool mad_get_addresses(const struct mad *request, union address *source,
		       union address *destination);

#endif
