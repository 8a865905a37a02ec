/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One relayed command. It reaches the kernel only if it is listed here, has exactly its size, and
 * names an id of this borrower's. Every pointer and descriptor in it is replaced by one of ours.
 */
#include <poll.h>

#include "cm.h"

#define NONE (-1)
#define CONNECT_SECONDS 10
#define QUOTED(word) #word
#define TEXT_OF(macro) QUOTED(macro)

enum {
	ON_GROUP = 1 << 0,     /* its id is a multicast group's */
	MOVES_ID = 1 << 1,     /* its id is on another channel */
	ADDS_ID = 1 << 2,      /* its response is a new id or group */
	NEEDS_DEVICE = 1 << 3, /* it acts on the id's device, so that must be a lent one */
	SHOWS_DEVICE = 1 << 4,
	TEARS_DOWN = 1 << 5, /* still relayed when the lender has gone */
};

static const struct rule {
	uint16_t size;
	int16_t id; /* the offsets of these two fields */
	int16_t response;
	uint16_t flags;
} rules[] = {
#define RULE(type, id, flags)                                               \
	{                                                                   \
		sizeof(struct type), offsetof(struct type, id), NONE, flags \
	}
#define RULE_RESPONDING(type, flags)                                                             \
	{                                                                                        \
		sizeof(struct type), offsetof(struct type, id), offsetof(struct type, response), \
			flags                                                                    \
	}
	[RDMA_USER_CM_CMD_CREATE_ID] = { sizeof(struct rdma_ucm_create_id), NONE,
					 offsetof(struct rdma_ucm_create_id, response), ADDS_ID },
	[RDMA_USER_CM_CMD_DESTROY_ID] = RULE_RESPONDING(rdma_ucm_destroy_id, TEARS_DOWN),
	[RDMA_USER_CM_CMD_MIGRATE_ID] = RULE_RESPONDING(rdma_ucm_migrate_id, MOVES_ID),
	[RDMA_USER_CM_CMD_SET_OPTION] = RULE(rdma_ucm_set_option, id, 0),
	[RDMA_USER_CM_CMD_BIND] = RULE(rdma_ucm_bind, id, 0),
	[RDMA_USER_CM_CMD_LISTEN] = RULE(rdma_ucm_listen, id, 0),
	[RDMA_USER_CM_CMD_RESOLVE_ADDR] = RULE(rdma_ucm_resolve_addr, id, 0),
	[RDMA_USER_CM_CMD_RESOLVE_ROUTE] = RULE(rdma_ucm_resolve_route, id, NEEDS_DEVICE),
	[UCMA_RESOLVE_SERVICE] = RULE(ucma_resolve_service, id, NEEDS_DEVICE),
	[RDMA_USER_CM_CMD_QUERY] = RULE_RESPONDING(rdma_ucm_query, SHOWS_DEVICE),
	[RDMA_USER_CM_CMD_QUERY_ROUTE] = RULE_RESPONDING(rdma_ucm_query, SHOWS_DEVICE),
	[RDMA_USER_CM_CMD_INIT_QP_ATTR] = RULE_RESPONDING(rdma_ucm_init_qp_attr, NEEDS_DEVICE),
	[RDMA_USER_CM_CMD_CONNECT] = RULE(ucma_connect, id, NEEDS_DEVICE),
	[RDMA_USER_CM_CMD_ACCEPT] = RULE(ucma_accept, reply.id, NEEDS_DEVICE),
	[RDMA_USER_CM_CMD_REJECT] = RULE(ucma_reject, id, NEEDS_DEVICE),
	[RDMA_USER_CM_CMD_NOTIFY] = RULE(rdma_ucm_notify, id, NEEDS_DEVICE),
	[RDMA_USER_CM_CMD_DISCONNECT] = RULE(rdma_ucm_disconnect, id, NEEDS_DEVICE | TEARS_DOWN),
	[RDMA_USER_CM_CMD_JOIN_MCAST] =
		RULE_RESPONDING(rdma_ucm_join_mcast, ADDS_ID | NEEDS_DEVICE),
	[RDMA_USER_CM_CMD_LEAVE_MCAST] =
		RULE_RESPONDING(rdma_ucm_destroy_id, ON_GROUP | TEARS_DOWN),
};

struct command {
	struct relay_channel *channel;
	struct lend_cm_header header;
	const struct rule *rule;
	struct relay_id *id;
	const char *reason; /* of a refusal that the kernel would not have made */
	union {
		uint8_t bytes[LEND_COMMAND_SIZE];
		struct rdma_ucm_migrate_id migrate;
		struct rdma_ucm_set_option option;
		struct rdma_ucm_bind bind;
		struct rdma_ucm_resolve_addr resolve;
	};
	union {
		uint8_t response[LEND_RESPONSE_SIZE];
		struct rdma_ucm_create_id_resp created;
	};
};

static int refuse(struct command *command, int error, const char *reason)
{
	command->reason = reason;
	return -error;
}

static int refuse_device(struct command *command)
{
	return refuse(command, ENODEV, "that device is not lent");
}

static int check_form(struct command *command)
{
	const struct lend_cm_header *header = &command->header;
	uint64_t size;

	if (header->cmd >= ARRAY_SIZE(rules) || !rules[header->cmd].size)
		return refuse(command, ENOSYS, "the lender does not relay that command");
	command->rule = &rules[header->cmd];
	size = command->rule->size;
	if (header->cmd == RDMA_USER_CM_CMD_SET_OPTION && header->in >= size)
		size += command->option.optlen;
	if (header->in != size || header->out > sizeof(command->response) ||
	    (header->out && command->rule->response == NONE))
		return refuse(command, EMSGSIZE, "the command or its response has the wrong size");
	return 0;
}

static int check_id(struct command *command)
{
	const struct rule *rule = command->rule;
	uint32_t handle;

	if (rule->flags & ADDS_ID && relay_ids_are_full())
		return refuse(command, EMFILE,
			      "this process is at the lender's limit of " TEXT_OF(
				      LEND_MAX_IDS) " ids and multicast groups");
	if (rule->id == NONE)
		return 0;
	memcpy(&handle, command->bytes + rule->id, sizeof(handle));
	command->id = relay_id_find(rule->flags & MOVES_ID ? NULL : command->channel,
				    rule->flags & ON_GROUP, handle);
	if (!command->id)
		return refuse(command, ENOENT, "this process has no such id on that channel");
	return 0;
}

static int need_device(struct command *command)
{
	enum id_device device = relay_id_device(command->id);

	if (device == ON_OTHER_DEVICE)
		return refuse_device(command);
	return device == ON_LENT_DEVICE ? 0 : -EINVAL;
}

/* An option of some later kernel might hold a pointer. */
static int prepare_option(struct command *command)
{
	struct rdma_ucm_set_option *option = &command->option;

	option->optval = (uintptr_t)(command->bytes + sizeof(*option));
	if (option->level == UCMA_LEVEL_IB && option->optname == UCMA_OPTION_PATH)
		return need_device(command);
	return option->level == UCMA_LEVEL_ID && option->optname <= UCMA_OPTION_ACK_TIMEOUT
		       ? 0
		       : -ENOSYS;
}

/*
 * The kernel would move a waiting request with its listener, but leave the request's id behind. So
 * the borrower must first read what waits.
 */
static int prepare_migration(struct command *command)
{
	struct pollfd old = { .fd = command->id->channel->kernel, .events = POLLIN };

	command->migrate.fd = old.fd;
	return command->id->listening && poll(&old, 1, 0) ? -EAGAIN : 0;
}

static int prepare(struct command *command)
{
	uint64_t response = (uintptr_t)command->response;

	memset(command->response, 0, command->header.out);
	if (command->rule->response != NONE)
		memcpy(command->bytes + command->rule->response, &response, sizeof(response));
	switch (command->header.cmd) {
	case RDMA_USER_CM_CMD_MIGRATE_ID:
		return prepare_migration(command);
	case RDMA_USER_CM_CMD_SET_OPTION:
		return prepare_option(command);
	case RDMA_USER_CM_CMD_BIND:
		return address_is_withheld(command->channel, &command->bind.addr)
			       ? refuse_device(command)
			       : 0;
	case RDMA_USER_CM_CMD_RESOLVE_ADDR:
		return address_is_withheld(command->channel, &command->resolve.src_addr)
			       ? refuse_device(command)
			       : 0;
	default:
		return command->rule->flags & NEEDS_DEVICE ? need_device(command) : 0;
	}
}

/* Brings our records up to date with a command that has succeeded. */
static int record(struct command *command)
{
	struct relay_id *id = command->id;

	if (command->rule->flags & ADDS_ID)
		return relay_id_add(command->channel, id, command->created.id) ? 0 : -ENOMEM;
	/* Asked afterwards, because the kernel may give the id a device at any moment. */
	if (command->rule->flags & SHOWS_DEVICE && relay_id_device(id) == ON_OTHER_DEVICE)
		return refuse_device(command);
	switch (command->header.cmd) {
	case RDMA_USER_CM_CMD_DESTROY_ID:
	case RDMA_USER_CM_CMD_LEAVE_MCAST:
		relay_id_forget(id);
		break;
	case RDMA_USER_CM_CMD_MIGRATE_ID:
		id->channel = command->channel;
		list_remove(&id->node);
		list_append(&id->channel->ids, &id->node);
		break;
	case RDMA_USER_CM_CMD_LISTEN:
		id->listening = true;
		break;
	case RDMA_USER_CM_CMD_ACCEPT:
		id->connected = true;
		break;
	default:
		break;
	}
	return 0;
}

/*
 * siw waits for TCP inside CONNECT, and holds the QP meanwhile. A borrower that is killed waits for
 * that QP before its socket closes, so nothing but a time limit can end the wait.
 */
static int submit(struct command *command)
{
	bool may_wait = command->header.cmd == RDMA_USER_CM_CMD_CONNECT;
	int error;

	if (may_wait) {
		alarm_catch(0);
		alarm(CONNECT_SECONDS);
	}
	error = ucma_write(command->channel, command->header.cmd, command->bytes,
			   command->rule->size, command->header.out);
	if (may_wait && !alarm(0) && error)
		return refuse(command, ETIMEDOUT,
			      "a lender waits " TEXT_OF(CONNECT_SECONDS) " seconds for TCP");
	return error;
}

static int run(struct command *command, bool lender_gone)
{
	int error = check_form(command);

	if (error)
		return error;
	if (lender_gone && !(command->rule->flags & TEARS_DOWN))
		return refuse(command, ECONNRESET, LEND_GONE);
	return check_id(command) ?: prepare(command) ?: submit(command) ?: record(command);
}

void relay_command(int connection, struct relay_channel *channel,
		   const struct lend_cm_request *request, bool lender_gone)
{
	struct command command;
	int error;

	command.channel = channel;
	command.header = request->header;
	command.id = NULL;
	command.reason = "";
	memcpy(command.bytes, request->body, request->header.in);
	error = run(&command, lender_gone);
	if (error == -EACCES)
		command.reason = "a lender passes on no capability, not even the borrower's own";
	if (error)
		lend_refuse(connection, -error, "%s", command.reason);
	else
		lend_answer(connection, command.response, command.header.out, -1);
}
