// SPDX-License-Identifier: BSD-2-Clause
/* Reaches soft0's files by each way that libc has. It is built with several sets of flags. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/harness/must.h"

#define CLASS "/sys/class/infiniband"
#define PORT CLASS "/soft0/ports/1"
#define PARENT "/sys/devices/virtual/anyverbs/soft0"
#define DEVICE PARENT "/infiniband/soft0"
#define NODE "/dev/infiniband/soft0"

static void expect_text(int fd, const char *expected)
{
	char text[64] = "";

	MUST(fd >= 0 && read(fd, text, sizeof(text) - 1) > 0 && !strcmp(text, expected));
	MUST(write(fd, "x", 1) < 0 && !close(fd));
}

static void files(int flags)
{
	FILE *stream = fopen(PORT "/gid_attrs/ndevs/0", "re");
	char text[PATH_MAX];
	struct stat status;
	int fd;

	MUST(stream && fgets(text, sizeof(text), stream) && !strcmp(text, "eth0\n"));
	MUST(fcntl(fileno(stream), F_GETFD) == FD_CLOEXEC && !fclose(stream));
	expect_text(open(PORT "/gid_attrs/types/0", flags), "RoCE v2\n");
	expect_text(openat(AT_FDCWD, "/" PORT "/./gids//../link_layer", flags), "Ethernet\n");
	fd = open(PORT "/gid_attrs/types/63", O_RDONLY);
	MUST(fd >= 0 && read(fd, text, 1) < 0 && errno == EINVAL && !close(fd));

	MUST(!stat(NODE, &status) && S_ISCHR(status.st_mode) && !access(NODE, R_OK | W_OK));
	MUST(!lstat(PORT "/state", &status) && S_ISREG(status.st_mode));
	MUST(realpath(PORT "/..", text) && !strcmp(text, DEVICE "/ports"));

	MUST(open(NODE, O_RDWR) < 0 && errno == ENXIO);
	MUST(!fopen(PORT "/state", "w") && errno == EACCES);
	MUST(access(PORT "/state", W_OK) && errno == EACCES);
	MUST(!opendir(PORT "/state") && errno == ENOTDIR);
	MUST(stat(CLASS "/soft0/ports/2", &status) && errno == ENOENT);
	MUST(stat(CLASS "/soft01", &status) && errno == ENOENT);
	MUST(stat("/absent" CLASS "/soft0", &status) && errno == ENOENT);
}

static void expect_real_path(const char *path, const char *expected)
{
	char text[PATH_MAX], *allocated = MUST(canonicalize_file_name(path));

	MUST(realpath(path, text) && !strcmp(text, expected) && !strcmp(allocated, expected));
	free(allocated);
}

static void links(size_t size)
{
	struct stat status, other;
	char text[PATH_MAX] = "";
	int fd;

	expect_real_path(CLASS "/soft0/../..", PARENT);
	expect_real_path("//sys/./class//infiniband/soft0/device/", PARENT);
	expect_real_path(CLASS "/soft0/subsystem/../infiniband/soft0", DEVICE);
	expect_real_path(PARENT "/../../..", "/sys/devices");
	expect_real_path(PARENT "/../../../../..", "/");
	expect_text(open(CLASS "/soft0/../../numa_node", O_RDONLY), "-1\n");
	expect_text(open(CLASS "_verbs/soft0/device/vendor", O_RDONLY), "0x736f\n");
	MUST(!stat(CLASS "/..", &status) && !stat("/sys/class", &other));
	MUST(status.st_ino == other.st_ino && status.st_dev == other.st_dev);

	MUST(!lstat(CLASS "/soft0", &status) && S_ISLNK(status.st_mode));
	MUST(!lstat(CLASS "/soft0/", &status) && S_ISDIR(status.st_mode));
	MUST(readlink(CLASS "/soft0", text, size) > 0);
	MUST(!strcmp(text, "../../devices/virtual/anyverbs/soft0/infiniband/soft0"));
	MUST(readlink(CLASS "/soft0", text, 3) == 3);
	MUST(readlink(PORT, text, size) < 0 && errno == EINVAL);
	MUST(open(CLASS "/soft0", O_RDONLY | O_NOFOLLOW) < 0 && errno == ELOOP);
	MUST(stat(PORT "/state/", &status) && errno == ENOTDIR);
	MUST(!realpath(PORT "/absent/..", text) && errno == ENOENT);

	fd = open(CLASS "/soft0", O_PATH | O_DIRECTORY);
	MUST(readlinkat(fd, "device", text, size) == sizeof("../../../soft0") - 1);
	MUST(!fstatat(fd, "device", &status, AT_SYMLINK_NOFOLLOW) && S_ISLNK(status.st_mode));
	MUST(!fstatat(fd, "", &status, AT_EMPTY_PATH) && !stat(DEVICE, &other));
	MUST(S_ISDIR(status.st_mode) && status.st_ino == other.st_ino);
	expect_text(openat(fd, "../../device", O_RDONLY), "0x736f\n");
	MUST(!close(fd));
}

static void other_forms(void)
{
	FILE *stream = MUST(fopen(PORT "/lid", "r"));
	struct stat status, other;
	struct statx extended;
	char text[16];

	MUST(!fstat(fileno(stream), &status) && !stat(PORT "/lid", &other));
	MUST(status.st_ino == other.st_ino && status.st_mode == other.st_mode);
	MUST(!statx(fileno(stream), "", AT_EMPTY_PATH, STATX_INO, &extended));
	MUST(extended.stx_ino == status.st_ino);
	MUST(!statx(AT_FDCWD, PORT, 0, STATX_TYPE, &extended) && S_ISDIR(extended.stx_mode));
	MUST(freopen(PORT "/state", "r", stream) && fgets(text, sizeof(text), stream));
	MUST(!strcmp(text, "4: ACTIVE\n") && !fclose(stream));
}

static void working_directory(size_t size)
{
	int home = open(".", O_RDONLY), port = open(PORT, O_RDONLY);
	char text[PATH_MAX];

	MUST(!chdir(CLASS "/soft0") && getcwd(text, size) && !strcmp(text, DEVICE));
	MUST(!getcwd(text, 4) && errno == ERANGE);
	expect_text(open("../../numa_node", O_RDONLY), "-1\n");
	MUST(open("new", O_WRONLY | O_CREAT, 0600) < 0 && chdir("fw_ver") && errno == ENOTDIR);
	MUST(!fchdir(port));
	expect_real_path(".", DEVICE "/ports/1");
	MUST(!chdir("../../../../../../..") && getcwd(text, size) && !strcmp(text, "/sys/devices"));
	MUST(!fchdir(home) && access("state", F_OK) && !close(home) && !close(port));
}

static int count_entries(DIR *folder)
{
	int count = 0;

	while (readdir(folder))
		count++;
	return count;
}

static void free_entries(struct dirent **entries, int count)
{
	while (count--)
		free(entries[count]);
	free(entries);
}

static void *folders(void *unused)
{
	DIR *folder = opendir(PORT "/gid_attrs");
	struct dirent **entries;
	long position;
	glob_t found;

	MUST(folder && count_entries(folder) == 4);
	rewinddir(folder);
	MUST(count_entries(folder) == 4);
	rewinddir(folder);
	position = (readdir(folder), telldir(folder));
	MUST(count_entries(folder) == 3);
	seekdir(folder, position);
	MUST(count_entries(folder) == 3);
	MUST(scandirat(dirfd(folder), "../pkeys", &entries, NULL, NULL) == 3);
	free_entries(entries, 3);
	expect_text(openat(dirfd(folder), "ndevs/0", O_RDONLY), "eth0\n");
	MUST(!closedir(folder));

	MUST(scandir(CLASS "/soft0/device/net", &entries, NULL, alphasort) == 3);
	MUST(!strcmp(entries[2]->d_name, "eth0"));
	free_entries(entries, 3);

	MUST(!glob(CLASS "/sof*/ports/*/state", 0, NULL, &found) && found.gl_pathc == 1);
	MUST(!strcmp(found.gl_pathv[0], PORT "/state"));
	globfree(&found);
	return NULL;
}

/* A cancellation is pending at each call, and must leave no descriptor or lock behind. */
static void *cancelled(void *unused)
{
	struct stat status;

	pthread_cancel(pthread_self());
	MUST(!stat(CLASS "/soft0/device/net/eth0", &status));
	MUST(!closedir(MUST(opendir(PORT "/gids"))));
	pthread_testcancel();
	return NULL;
}

static int print_visit(const char *path, const struct stat *status, int type, struct FTW *place)
{
	printf("nftw %d %d %s %s\n", type, place->level, path, path + place->base);
	return type == FTW_D && !strcmp(path + place->base, "gids") ? FTW_SKIP_SUBTREE
								    : FTW_CONTINUE;
}

static int by_name(const FTSENT **left, const FTSENT **right)
{
	return strcmp((*left)->fts_name, (*right)->fts_name);
}

static void print_fts(char *root, int options)
{
	FTS *tree = MUST(fts_open((char *[]){ root, NULL }, options, by_name));
	FTSENT *entry;

	while ((entry = fts_read(tree))) {
		printf("fts %d %d %s %s\n", entry->fts_info, entry->fts_level, entry->fts_path,
		       entry->fts_name);
		if (entry->fts_info == FTS_D && !strcmp(entry->fts_name, "ports"))
			printf("fts child %s\n", MUST(fts_children(tree, 0))->fts_name);
		if (entry->fts_info == FTS_D && !strcmp(entry->fts_name, "gids"))
			MUST(!fts_set(tree, entry, FTS_SKIP));
	}
	MUST(!errno && !fts_close(tree));
}

/* The test compares this with what libc makes of a copy of the tree. */
static int print_walks(char *root)
{
	print_fts(root, FTS_PHYSICAL);
	print_fts(root, FTS_LOGICAL | FTS_SEEDOT);
	return nftw(root, print_visit, 8, FTW_PHYS | FTW_ACTIONRETVAL) ||
	       nftw(root, print_visit, 8, FTW_PHYS | FTW_DEPTH | FTW_CHDIR) ||
	       nftw(root, print_visit, 8, FTW_ACTIONRETVAL);
}

int main(int argc, char **argv)
{
	int lowest_free = dup(0);
	pthread_t thread;
	void *result;

	close(lowest_free);
	if (argc > 1)
		return print_walks(argv[1]);
	MUST(!pthread_create(&thread, NULL, cancelled, NULL));
	MUST(!pthread_join(thread, &result) && result == PTHREAD_CANCELED);
	/* Flags and sizes that the compiler cannot see choose the fortified functions. */
	files(argc ? O_RDONLY : O_RDONLY | O_CLOEXEC);
	links(PATH_MAX - argc);
	other_forms();
	working_directory(PATH_MAX - argc);
	MUST(!pthread_create(&thread, NULL, folders, NULL));
	folders(NULL);
	MUST(!pthread_join(thread, NULL));
	MUST(dup(0) == lowest_free);
	/* The view keeps no descriptor that this could take from it. */
	for (int fd = 3; fd < 256; fd++)
		close(fd);
	files(O_RDONLY);
	return 0;
}
