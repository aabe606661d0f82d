/* Fuzzes the rendezvous's handshake, as its server or as a client.
 *
 * The input is a byte of flags, and what arrives on each connection, with FUZZ_NEXT between them.
 * With SIGNS, the proof in each connection's data is corrected, as if its sender held the token.
 * Every hs_ function defined here is a mock, under a name that CMakeLists.txt gives it.
 */
#include "tests/fuzz/fuzz.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/random.h"
#include "transport/bootstrap/handshake.h"

#include <errno.h>
#include <sys/eventfd.h>

enum { IS_SERVER = 1, SIGNS = 2, HAS_FAILED = 4, MAX_CONNECTIONS = 8, LONGEST = 512 };

static const char TOKEN[] = "token";

static struct {
    fuzz_input in;
    uint8_t flags;
    double now; /* far in the past of the real clock, so that no socket call waits */
    int far_ends[MAX_CONNECTIONS], connections;
} mock;

double hs_now(void)
{
    return mock.now += 0.01;
}

void hs_sleep(double seconds)
{
    mock.now += seconds;
}

/* Every challenge is 0, so that an input can answer it. */
hearsay_status hs_entropy(void *bytes, size_t count)
{
    memset(bytes, 0, count);
    return HEARSAY_OK;
}

static void sign(uint64_t *words)
{
    hs_handshake_key key = hs_handshake_key_of(TOKEN);
    hs_hello hello;
    memcpy(&hello, words, sizeof hello);
    if (mock.flags & IS_SERVER)
        words[0] = hs_handshake_sign_hello(key, &hello);
    else
        words[1] = hs_handshake_sign(key, HS_FOR_PROOF, 0);
}

static int next_connection(void)
{
    errno = ECONNREFUSED;
    if (mock.in.left == 0 || mock.connections == MAX_CONNECTIONS)
        return -1;
    fuzz_input said = fuzz_until(&mock.in, FUZZ_NEXT);
    size_t bytes = hs_min(said.left, LONGEST);
    uint64_t words[LONGEST / sizeof(uint64_t)];
    fuzz_take(&said, words, sizeof words);
    if (mock.flags & SIGNS)
        sign(words);
    int pair[2];
    FUZZ_ASSERT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    FUZZ_ASSERT(hs_write_fully(pair[1], words, bytes));
    mock.far_ends[mock.connections++] = pair[1];
    return pair[0];
}

/* The listener is always ready, so that the server never sleeps. */
int hs_socket_listen(const char *host, int *port)
{
    return eventfd(1, EFD_CLOEXEC);
}

int hs_socket_accept(int listener)
{
    return next_connection();
}

int hs_socket_connect(const char *host, int port, double deadline)
{
    return next_connection();
}

void fuzz_handshake(const uint8_t *data, size_t size)
{
    mock = (__typeof__(mock)){{data, size}, .now = -1000};
    mock.flags = fuzz_byte(&mock.in);
    bool is_server = mock.flags & IS_SERVER;
    hs_launch launch = {is_server ? 0 : 1, FUZZ_RANKS, "server", .token = TOKEN};
    int sockets[FUZZ_RANKS] = {-1, -1, -1};
    hs_rendezvous r = {&launch, .timeout = 0.3, sockets};
    const char *failure = mock.flags & HAS_FAILED ? "no" : NULL;
    if (fuzz_succeeded(is_server ? hs_rendezvous_serve(&r, failure)
                                 : hs_rendezvous_connect(&r, failure))) {
        FUZZ_ASSERT(!is_server || !failure);
        FUZZ_ASSERT(memchr(r.address.text, '\0', sizeof r.address.text));
        for (int rank = 0; rank < FUZZ_RANKS; rank++)
            FUZZ_ASSERT((sockets[rank] >= 0) == (is_server == (rank > 0)));
        fuzz_accepted++;
    }
    FUZZ_ASSERT(mock.now < -1000 + 2 * r.timeout); /* no message puts the deadline off */
    for (int rank = 0; rank < FUZZ_RANKS; rank++)
        hs_socket_close(&sockets[rank]);
    while (mock.connections > 0)
        hs_socket_close(&mock.far_ends[--mock.connections]);
}
