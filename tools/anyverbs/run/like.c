/* SPDX-License-Identifier: BSD-2-Clause */
/* --like and --devices. The provider reads the file, here first, so that it complains only once. */
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "providers/soft/abi/like.h"
#include "tools/anyverbs/commands.h"
#include "util/lend_client.h"
#include "util/software_list.h"

#include "run.h"

/* execve() takes 128 KiB for one variable, with its name. */
#define MAX_TEXT_KIB 127

/* Refuses what would fill @room. */
static size_t read_all(int fd, const char *name, char *text, size_t room)
{
	size_t size = 0;
	ssize_t count;

	while ((count = read(fd, text + size, room - size))) {
		if (count < 0)
			err(EXIT_OWN_FAILURE, "--like cannot read %s", plain_text(name).text);
		size += count;
		if (size == room)
			errx(EXIT_OWN_FAILURE,
			     "--like takes at most %d KiB from %s; save it in a file", MAX_TEXT_KIB,
			     plain_text(name).text);
	}
	return size;
}

/*
 * What can be read only once goes into the setting itself. A descriptor would not reach the
 * processes of mpirun, which closes it, and nobody would be left to remove a file.
 */
static void pass_text_on(int fd, const char *name)
{
	static char text[(MAX_TEXT_KIB << 10) + sizeof("\n")];
	size_t size = read_all(fd, name, text, sizeof(text) - 1), length = 0;

	/* The provider passes over UTF-16's NULs too. */
	for (size_t i = 0; i < size; i++)
		if (text[i])
			text[length++] = text[i];
	if (!memchr(text, '\n', length))
		text[length++] = '\n';
	text[length] = '\0';
	if (is_blank(text))
		errx(EXIT_OWN_FAILURE, "--like has read nothing from %s", plain_text(name).text);
	set_variable(LIKE_VARIABLE, text);
}

static void pass_file_on(const char *file)
{
	char path[PATH_MAX];
	struct stat status;
	int fd;

	/* Every process reads it, from whatever directory it has moved to. */
	if (realpath(file, path) && !is_like_text(path) && !stat(path, &status) &&
	    S_ISREG(status.st_mode)) {
		set_variable(LIKE_VARIABLE, path);
		return;
	}
	fd = open(file, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	if (fd < 0) {
		/* The provider says why, and names the cards. */
		set_variable(LIKE_VARIABLE, file);
		return;
	}
	pass_text_on(fd, file);
	close(fd);
}

static void pass_on(const char *like)
{
	if (!strcmp(like, "-"))
		pass_text_on(STDIN_FILENO, "standard input");
	else if (card_named(like) < CARDS || is_like_text(like))
		set_variable(LIKE_VARIABLE, like);
	else
		pass_file_on(like);
}

void like_start(const char *like, const char *count)
{
	struct ibv_device **devices;

	if (like && is_blank(like))
		errx(EXIT_OWN_FAILURE, "--like needs a file, or one of " CARD_NAMES);
	if (count && is_blank(count))
		errx(EXIT_OWN_FAILURE, "--devices needs a number");
	if ((like || count) && lend_setting())
		errx(EXIT_OWN_FAILURE, "--like and --devices do not go with borrowed devices");
	if (count)
		set_variable(DEVICES_VARIABLE, count);
	like = like ?: like_setting(LIKE_VARIABLE);
	if (like)
		pass_on(like);
	else if (!like_setting(DEVICES_VARIABLE))
		return;
	devices = anyverbs_software_list(&(int){ 0 });
	if (!devices)
		errx(EXIT_OWN_FAILURE, "%s", plain_text(anyverbs_last_error()).text);
	ibv_free_device_list(devices);
	/* Only a file has had a notice. Otherwise one that the command names may still need it. */
	like = like_setting(LIKE_VARIABLE);
	if (like && card_named(like) == CARDS)
		set_variable(LIKE_NOTICE_VARIABLE, "off");
}
