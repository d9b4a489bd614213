// Stands in for libibverbs and the NICs under it, and refuses what those refuse.
//
// The processes of a test share one file in $STAND_IN_VERBS, which tests/support/verbs.py
// writes. It describes the devices, and holds every queue pair and memory region. A request is due
// once the two ports have had the time for it. Its bytes move when its poster next polls, by
// process_vm_writev, so a missing wait leaves wrong data. What repeats the request before it in a
// chain is checked and timed, and not copied again. A device with no rate takes no time. A null
// device copies a request only when it differs from the queue pair's last, in whatever chain.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#undef ibv_query_port

enum { DEVICES = 256, GIDS = 8, SLOTS = 2048, MAX_WR = 4096 };

struct Device {  // tests/support/verbs.py has the same members
    char host[64], name[64];
    double bytes_per_ns;
    int64_t busy_until_ns[2];  // sending, and receiving
    int32_t is_active, is_cut, is_ethernet, transport, mtu, max_wr, max_reads, max_inline;
    uint32_t max_message, has_dmabuf, obeys_memlock, drops_a_byte, loses_sends, is_null;
    uint32_t requests, posts, dropped;  // so many were posted, in so many calls, and went unheard
    uint32_t service_level, traffic_class, gid_count;
    struct ibv_gid_entry gids[GIDS];
};

struct Region { uint32_t key, access; uint64_t domain, iova, length; char* memory; int pid; };
struct Receive { uint64_t id; struct ibv_sge sge; };

struct Shared {  // the part of a queue pair that its peer sees
    int pid, device;
    uint32_t number;
    uint64_t domain;
    struct ibv_qp_attr attr;
    _Atomic uint64_t posted, filled;
    struct Receive receives[MAX_WR];
};

static struct Fabric {
    struct Device devices[DEVICES];
    _Atomic uint32_t serial;
    struct Region regions[SLOTS];
    struct Shared pairs[SLOTS];
}* fabric;

struct Request { struct ibv_send_wr wr; struct ibv_sge sge; int64_t due_ns; int is_repeat; };
struct Listed { struct ibv_device verbs; int index; };
struct Context { struct ibv_context verbs; int index; };
struct Domain { struct ibv_pd verbs; int users; };
struct Mr { struct ibv_mr verbs; struct Region* region; size_t pinned; void* map; size_t map_bytes; };
struct Cq { struct ibv_cq verbs; struct Qp* users[SLOTS]; int count, depth; };

struct Qp {
    struct ibv_qp verbs;
    struct Shared* shared;
    struct ibv_qp_cap cap;
    struct Request* requests;
    struct ibv_sge last;
    uint64_t posted, done, reaped;
    uint64_t reported, retired;  // only a completion that is polled frees the slots up to its own
    struct ibv_wc* early;
    int waiting;
    int64_t unheard_since_ns;
};

// On stand-in nodes, this leads to the model of the GPUs.
extern long (*stand_in_call)(const char*, const char*, long*) __attribute__((weak));
_Static_assert(sizeof(struct Device) == DEVICE_BYTES, "verbs.py describes other devices");
static _Atomic size_t pinned_bytes;

static void* fail(int number) { return errno = number, NULL; }

static int refuse(const char* verb, const char* why) {
    char path[4200];
    snprintf(path, sizeof path, "%s/refusals.log", getenv("STAND_IN_VERBS"));
    FILE* log = fopen(path, "a");
    fprintf(log, "%s: %s\n", verb, why);
    fclose(log);
    return errno = EINVAL;
}
#define REQUIRE(condition) if (!(condition)) return refuse(__func__, #condition)
#define REQUIRE_OR_NULL(condition) if (!(condition)) return fail(refuse(__func__, #condition))

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static struct Device* device_of(struct ibv_context* context) {
    return &fabric->devices[((struct Context*)context)->index];
}

// Devices

struct ibv_device** ibv_get_device_list(int* count) {
    if (!fabric) {
        char path[4200];
        snprintf(path, sizeof path, "%s/fabric", getenv("STAND_IN_VERBS"));
        const int file = open(path, O_RDWR);
        if (file < 0 || ftruncate(file, sizeof *fabric)) return fail(ENOSYS);
        fabric = mmap(NULL, sizeof *fabric, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        close(file);
        // Where Yama restricts it, this lets the processes of one test write to each other.
        prctl(PR_SET_PTRACER, atol(getenv("STAND_IN_TEST")));
    }
    const char* host = getenv("STAND_IN_HOST") ?: "";
    struct ibv_device** list = calloc(DEVICES + 1, sizeof *list);
    *count = 0;
    for (int index = 0; index < DEVICES && *fabric->devices[index].name; ++index) {
        if (strcmp(fabric->devices[index].host, host)) continue;
        struct Listed* listed = calloc(1, sizeof *listed);
        strcpy(listed->verbs.name, fabric->devices[index].name);
        listed->verbs.transport_type = fabric->devices[index].transport;
        listed->index = index;
        list[(*count)++] = &listed->verbs;
    }
    return list;
}

void ibv_free_device_list(struct ibv_device** list) {
    for (struct ibv_device** each = list; *each; ++each) free(memset(*each, 0xFF, sizeof **each));
    free(list);
}

static int post_send(struct ibv_qp*, struct ibv_send_wr*, struct ibv_send_wr**);
static int post_recv(struct ibv_qp*, struct ibv_recv_wr*, struct ibv_recv_wr**);
static int poll_cq(struct ibv_cq*, int, struct ibv_wc*);

struct ibv_context* ibv_open_device(struct ibv_device* device) {
    struct Context* context = calloc(1, sizeof *context);
    context->index = ((struct Listed*)device)->index;
    context->verbs.ops.post_send = post_send;
    context->verbs.ops.post_recv = post_recv;
    context->verbs.ops.poll_cq = poll_cq;
    return &context->verbs;
}

int ibv_query_device(struct ibv_context* context, struct ibv_device_attr* attr) {
    const struct Device* device = device_of(context);
    *attr = (struct ibv_device_attr){
        .max_qp_wr = device->max_wr, .max_cqe = 1 << 22, .max_qp_rd_atom = device->max_reads,
        .max_qp_init_rd_atom = device->max_reads, .phys_port_cnt = 1};
    return 0;
}

int ibv_query_port(struct ibv_context* context, uint8_t port, struct _compat_ibv_port_attr* into) {
    const struct Device* device = device_of(context);
    REQUIRE(port == 1);
    const struct ibv_port_attr attr = {
        .state = device->is_active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
        .active_mtu = device->mtu, .gid_tbl_len = GIDS, .max_msg_sz = device->max_message,
        .lid = device->is_ethernet ? 0 : 1 + device - fabric->devices,
        .link_layer = device->is_ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND};
    memcpy(into, &attr, offsetof(struct ibv_port_attr, port_cap_flags2));
    return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context* context, struct ibv_gid_entry* entries,
                             size_t room, uint32_t flags, size_t entry_bytes) {
    const struct Device* device = device_of(context);
    if (flags || room < device->gid_count || entry_bytes != sizeof *entries) return -EINVAL;
    memcpy(entries, device->gids, device->gid_count * sizeof *entries);
    return device->gid_count;
}

const char* ibv_port_state_str(enum ibv_port_state state) {
    return state == IBV_PORT_ACTIVE ? "active" : "down";
}

const char* ibv_wc_status_str(enum ibv_wc_status status) {
    if (status == IBV_WC_RETRY_EXC_ERR) return "transport retry counter exceeded";
    return status == IBV_WC_REM_ACCESS_ERR ? "remote access error" : "another error";
}

// Memory

struct ibv_pd* ibv_alloc_pd(struct ibv_context* context) {
    struct Domain* domain = calloc(1, sizeof *domain);
    domain->verbs = (struct ibv_pd){context, ++fabric->serial};
    return &domain->verbs;
}

int ibv_dealloc_pd(struct ibv_pd* pd) {
    REQUIRE(!((struct Domain*)pd)->users);
    return free(pd), 0;
}

static struct Mr* add_region(struct ibv_pd* pd, char* memory, size_t length, uint64_t iova,
                             unsigned access) {
    REQUIRE_OR_NULL(length && (!(access & IBV_ACCESS_REMOTE_WRITE) || access & IBV_ACCESS_LOCAL_WRITE));
    int slot = 0;
    while (!__sync_bool_compare_and_swap(&fabric->regions[slot].pid, 0, getpid()))
        if (++slot == SLOTS) return fail(ENOSPC);
    const uint32_t key = ++fabric->serial * SLOTS + slot;
    fabric->regions[slot] = (struct Region){key, access, pd->handle, iova, length, memory, getpid()};
    struct Mr* mr = calloc(1, sizeof *mr);
    mr->verbs = (struct ibv_mr){pd->context, pd, (void*)iova, length, 0, key, key};
    mr->region = &fabric->regions[slot];
    ++((struct Domain*)pd)->users;
    return mr;
}

struct ibv_mr* ibv_reg_mr_iova2(struct ibv_pd* pd, void* address, size_t length, uint64_t iova,
                                unsigned access) {
    const size_t lead = (size_t)address % 4096;
    if (msync(address - lead, lead + length, MS_ASYNC)) {  // it is not the host's memory
        long arguments[] = {(long)address, length};
        char* memory = &stand_in_call ? (char*)stand_in_call("device", "peer_memory", arguments) : 0;
        return memory ? (struct ibv_mr*)add_region(pd, memory, length, iova, access) : fail(EFAULT);
    }
    struct rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (device_of(pd->context)->obeys_memlock && pinned_bytes + length > limit.rlim_cur)
        return fail(ENOMEM);
    struct Mr* mr = add_region(pd, address, length, iova, access);
    if (mr) pinned_bytes += mr->pinned = length;
    return (struct ibv_mr*)mr;
}

struct ibv_mr* ibv_reg_dmabuf_mr(struct ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova,
                                 int file, int access) {
    struct stat facts;
    if (!device_of(pd->context)->has_dmabuf) return fail(EOPNOTSUPP);
    REQUIRE_OR_NULL(!fstat(file, &facts) && offset + length <= (uint64_t)facts.st_size);
    REQUIRE_OR_NULL(offset % 4096 == iova % 4096);
    // The descriptor's position stands for where the exported range begins in the allocation.
    char* map = mmap(NULL, facts.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    struct Mr* mr = add_region(pd, map + lseek(file, 0, SEEK_CUR) + offset, length, iova, access);
    if (mr) mr->map = map, mr->map_bytes = facts.st_size;
    return (struct ibv_mr*)mr;
}

int ibv_dereg_mr(struct ibv_mr* verbs) {
    struct Mr* mr = (struct Mr*)verbs;
    mr->region->key = 0;
    __atomic_store_n(&mr->region->pid, 0, __ATOMIC_RELEASE);
    pinned_bytes -= mr->pinned;
    if (mr->map) munmap(mr->map, mr->map_bytes);
    --((struct Domain*)verbs->pd)->users;
    return free(mr), 0;
}

// Returns where the bytes are in their owner's process, or NULL if the key does not allow this.
static char* resolve(uint64_t domain, uint32_t key, uint64_t at, uint64_t length, unsigned access) {
    const struct Region* region = &fabric->regions[key % SLOTS];
    if (!key || region->key != key || region->domain != domain || access & ~region->access) return 0;
    if (at < region->iova || at + length > region->iova + region->length) return NULL;
    return region->memory + (at - region->iova);
}

// Queues

struct ibv_cq* ibv_create_cq(struct ibv_context* context, int size, void* own,
                             struct ibv_comp_channel* channel, int vector) {
    REQUIRE_OR_NULL(size > 0 && !channel && !vector);
    struct Cq* cq = calloc(1, sizeof *cq);
    cq->verbs.context = context;
    cq->verbs.cqe = size;
    return &cq->verbs;
}

int ibv_destroy_cq(struct ibv_cq* cq) {
    REQUIRE(!((struct Cq*)cq)->count);
    return free(cq), 0;
}

struct ibv_qp* ibv_create_qp(struct ibv_pd* pd, struct ibv_qp_init_attr* init) {
    const struct Device* device = device_of(pd->context);
    struct Cq *sent = (struct Cq*)init->send_cq, *received = (struct Cq*)init->recv_cq;
    if (device->transport != IBV_TRANSPORT_IB) return fail(EOPNOTSUPP);
    if (init->cap.max_inline_data > (uint32_t)device->max_inline) return fail(EINVAL);
    REQUIRE_OR_NULL(init->qp_type == IBV_QPT_RC && sent && received && sent != received);
    REQUIRE_OR_NULL(init->cap.max_send_wr && init->cap.max_send_wr <= (uint32_t)device->max_wr);
    REQUIRE_OR_NULL(init->cap.max_recv_wr <= (uint32_t)device->max_wr);
    // A real completion queue takes this, and overruns when an error flushes the requests.
    REQUIRE_OR_NULL((sent->depth += init->cap.max_send_wr) <= sent->verbs.cqe);
    REQUIRE_OR_NULL((received->depth += init->cap.max_recv_wr) <= received->verbs.cqe);
    int slot = 0;
    while (!__sync_bool_compare_and_swap(&fabric->pairs[slot].pid, 0, getpid()))
        if (++slot == SLOTS) return fail(ENOSPC);
    struct Qp* qp = calloc(1, sizeof *qp);
    struct Shared* shared = qp->shared = &fabric->pairs[slot];
    shared->attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_RESET};
    shared->device = device - fabric->devices, shared->domain = pd->handle;
    shared->posted = shared->filled = 0;
    shared->number = (1 + ++fabric->serial % 8191) * SLOTS + slot;
    qp->verbs = (struct ibv_qp){.context = pd->context, .pd = pd, .send_cq = init->send_cq,
                                .recv_cq = init->recv_cq, .qp_num = shared->number};
    qp->cap = init->cap;
    qp->requests = calloc(qp->cap.max_send_wr, sizeof *qp->requests);
    qp->early = calloc(qp->cap.max_send_wr, sizeof *qp->early);
    sent->users[sent->count++] = received->users[received->count++] = qp;
    ++((struct Domain*)pd)->users;
    return &qp->verbs;
}

static void leave(struct Cq* cq, struct Qp* qp) {
    for (int at = 0; at < cq->count; ++at)
        if (cq->users[at] == qp) cq->users[at] = cq->users[--cq->count];
}

int ibv_destroy_qp(struct ibv_qp* verbs) {
    struct Qp* qp = (struct Qp*)verbs;
    leave((struct Cq*)verbs->send_cq, qp), leave((struct Cq*)verbs->recv_cq, qp);
    qp->shared->number = 0;
    __atomic_store_n(&qp->shared->pid, 0, __ATOMIC_RELEASE);
    --((struct Domain*)verbs->pd)->users;
    return free(qp->requests), free(qp->early), free(qp), 0;
}

static const struct ibv_gid_entry* gid_at(const struct Device* device, uint32_t index) {
    for (uint32_t at = 0; at < device->gid_count; ++at)
        if (device->gids[at].gid_index == index) return &device->gids[at];
    return NULL;
}

// Each step takes exactly the attributes that ibv_modify_qp(3) lists for it.
int ibv_modify_qp(struct ibv_qp* verbs, struct ibv_qp_attr* attr, int mask) {
    struct ibv_qp_attr* own = &((struct Qp*)verbs)->shared->attr;
    struct Device* device = device_of(verbs->context);
    REQUIRE(attr->qp_state == own->qp_state + 1 && attr->qp_state <= IBV_QPS_RTS);
    if (attr->qp_state == IBV_QPS_INIT) {
        REQUIRE(mask == (IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
        REQUIRE(attr->port_num == 1);
        own->qp_access_flags = attr->qp_access_flags;
    } else if (attr->qp_state == IBV_QPS_RTR) {
        REQUIRE(mask == (IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                         IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
        REQUIRE(attr->path_mtu >= IBV_MTU_256 && (int)attr->path_mtu <= device->mtu);
        REQUIRE(attr->max_dest_rd_atomic <= device->max_reads && attr->rq_psn < 1 << 24);
        REQUIRE(attr->ah_attr.port_num == 1 && attr->ah_attr.sl < 16 && attr->min_rnr_timer < 32);
        REQUIRE(attr->ah_attr.is_global ? !!gid_at(device, attr->ah_attr.grh.sgid_index)
                                        : !device->is_ethernet);
        if (device->is_ethernet && device->is_cut) return ETIMEDOUT;  // ARP gets no answer
        own->ah_attr = attr->ah_attr, own->path_mtu = attr->path_mtu, own->rq_psn = attr->rq_psn;
        own->dest_qp_num = attr->dest_qp_num, own->max_dest_rd_atomic = attr->max_dest_rd_atomic;
        device->service_level = attr->ah_attr.sl;
        device->traffic_class = attr->ah_attr.is_global ? attr->ah_attr.grh.traffic_class : 0;
    } else {
        REQUIRE(mask == (IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC |
                         IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT));
        REQUIRE(attr->max_rd_atomic <= device->max_reads && attr->sq_psn < 1 << 24);
        REQUIRE(attr->timeout && attr->timeout < 32 && attr->retry_cnt < 8 && attr->rnr_retry < 8);
        own->sq_psn = attr->sq_psn, own->max_rd_atomic = attr->max_rd_atomic;
        own->timeout = attr->timeout, own->retry_cnt = attr->retry_cnt;
        own->rnr_retry = attr->rnr_retry;
    }
    __atomic_store_n(&own->qp_state, attr->qp_state, __ATOMIC_RELEASE);
    return 0;
}

// Requests

static int addresses(const struct Shared* from, const struct Shared* to) {
    const struct Device *own = &fabric->devices[from->device], *other = &fabric->devices[to->device];
    const struct ibv_ah_attr* route = &from->attr.ah_attr;
    if (from->attr.dest_qp_num != to->number || own->is_ethernet != other->is_ethernet) return 0;
    if (!own->is_ethernet && route->dlid != 1 + to->device) return 0;
    for (uint32_t at = 0; route->is_global && at < other->gid_count; ++at)
        if (!memcmp(&other->gids[at].gid, &route->grh.dgid, 16) && route->grh.hop_limit &&
            other->gids[at].gid_type == gid_at(own, route->grh.sgid_index)->gid_type) return 1;
    return !route->is_global;
}

// Returns the queue pair that hears this one, and whose answers get back.
static struct Shared* listener(const struct Shared* own) {
    struct Shared* peer = &fabric->pairs[own->attr.dest_qp_num % SLOTS];
    const struct Device *near = &fabric->devices[own->device], *far = &fabric->devices[peer->device];
    const enum ibv_qp_state state = peer->attr.qp_state;
    if (state != IBV_QPS_RTR && state != IBV_QPS_RTS) return NULL;
    if (!near->is_active || !far->is_active || (near != far && (near->is_cut || far->is_cut))) return 0;
    if (own->attr.sq_psn != peer->attr.rq_psn || own->attr.path_mtu != peer->attr.path_mtu) return 0;
    return addresses(own, peer) && addresses(peer, own) ? peer : NULL;
}

// A port works off what it is given in turn. Returns when it will have moved these bytes too.
static int64_t occupy(struct Device* device, int is_receiving, int64_t from_ns, uint64_t bytes) {
    int64_t *until = &device->busy_until_ns[is_receiving], was, end;
    if (!device->bytes_per_ns) return 0;
    do was = *until, end = (was > from_ns ? was : from_ns) + (int64_t)(bytes / device->bytes_per_ns + 0.5);
    while (!__sync_bool_compare_and_swap(until, was, end));
    return end;
}

static int post_send(struct ibv_qp* verbs, struct ibv_send_wr* wr, struct ibv_send_wr** bad) {
    struct Qp* qp = (struct Qp*)verbs;
    struct Device* near = device_of(verbs->context);
    struct Device* far = &fabric->devices[fabric->pairs[qp->shared->attr.dest_qp_num % SLOTS].device];
    const int64_t posted_ns = now_ns();
    const uint64_t first = qp->posted;
    REQUIRE(bad && qp->shared->attr.qp_state >= IBV_QPS_RTS);
    if (!near->is_null) qp->last.lkey = 0;
    for (; (*bad = wr); wr = wr->next) {
        const struct ibv_sge sge = wr->num_sge ? *wr->sg_list : (struct ibv_sge){0};
        const int is_read = wr->opcode == IBV_WR_RDMA_READ;
        REQUIRE(qp->posted - qp->retired < qp->cap.max_send_wr && wr->num_sge <= 1);
        REQUIRE(is_read || wr->opcode == IBV_WR_RDMA_WRITE || wr->opcode == IBV_WR_SEND);
        REQUIRE(!is_read || qp->shared->attr.max_rd_atomic);
        REQUIRE(!(wr->send_flags & IBV_SEND_INLINE) ||
                (!is_read && sge.length <= qp->cap.max_inline_data &&
                 resolve(qp->shared->domain, sge.lkey, sge.addr, sge.length, 0) == (char*)sge.addr));
        const int64_t here = occupy(near, is_read, posted_ns, sge.length);
        const int64_t there = occupy(far, !is_read, posted_ns, sge.length);
        const int is_repeat = !memcmp(&sge, &qp->last, sizeof sge);
        qp->last = sge;
        qp->requests[qp->posted++ % qp->cap.max_send_wr] =
            (struct Request){*wr, sge, here > there ? here : there, is_repeat};
    }
    __sync_fetch_and_add(&near->requests, qp->posted - first);
    __sync_fetch_and_add(&near->posts, 1);
    return 0;
}

static int post_recv(struct ibv_qp* verbs, struct ibv_recv_wr* wr, struct ibv_recv_wr** bad) {
    struct Qp* qp = (struct Qp*)verbs;
    uint64_t posted = qp->shared->posted;
    REQUIRE(bad && qp->shared->attr.qp_state >= IBV_QPS_INIT);
    for (; (*bad = wr); wr = wr->next) {
        REQUIRE(posted - qp->reaped < qp->cap.max_recv_wr && wr->num_sge == 1);
        qp->shared->receives[posted++ % MAX_WR] = (struct Receive){wr->wr_id, *wr->sg_list};
    }
    qp->shared->posted = posted;
    return 0;
}

enum { NOT_YET = -1, UNHEARD = -2 };

// Returns the status of a request's completion, or why it has none yet.
static int carry_out(struct Qp* qp, struct Shared* peer, const struct Request* request) {
    const struct Shared* own = qp->shared;
    const struct ibv_send_wr* wr = &request->wr;
    const struct ibv_sge* sge = &request->sge;
    const struct Device *near = &fabric->devices[own->device], *far = &fabric->devices[peer->device];
    const int is_read = wr->opcode == IBV_WR_RDMA_READ, is_send = wr->opcode == IBV_WR_SEND;
    const unsigned access = is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    if (is_send && near->loses_sends) return UNHEARD;
    if (sge->length > near->max_message) return IBV_WC_LOC_LEN_ERR;
    if (sge->length > far->max_message) return IBV_WC_REM_INV_REQ_ERR;
    if (!is_send && !(peer->attr.qp_access_flags & access)) return IBV_WC_REM_INV_REQ_ERR;
    if (is_read && own->attr.max_rd_atomic > peer->attr.max_dest_rd_atomic)
        return IBV_WC_REM_INV_REQ_ERR;
    if (!sge->length && !is_send) return IBV_WC_SUCCESS;
    char *here = resolve(own->domain, sge->lkey, sge->addr, sge->length, is_read), *there;
    if (!here) return IBV_WC_LOC_PROT_ERR;
    if (is_send) {
        if (peer->filled == peer->posted) return own->attr.rnr_retry == 7 ? NOT_YET : IBV_WC_RNR_RETRY_EXC_ERR;
        const struct ibv_sge* into = &peer->receives[peer->filled % MAX_WR].sge;
        if (into->length < sge->length) return IBV_WC_REM_INV_REQ_ERR;
        there = resolve(peer->domain, into->lkey, into->addr, into->length, IBV_ACCESS_LOCAL_WRITE);
    } else {
        there = resolve(peer->domain, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, sge->length, access);
    }
    if (!there) return is_send ? IBV_WC_REM_OP_ERR : IBV_WC_REM_ACCESS_ERR;
    if (!request->is_repeat) {
        const size_t bytes = sge->length - (near->drops_a_byte || far->drops_a_byte);
        const struct iovec local = {here, bytes}, remote = {there, bytes};
        if ((is_read ? process_vm_readv : process_vm_writev)(peer->pid, &local, 1, &remote, 1, 0) < 0)
            return UNHEARD;  // its process has ended
    }
    if (is_send) ++peer->filled;
    return IBV_WC_SUCCESS;
}

static int poll_sends(struct Qp* qp, int room, struct ibv_wc* into) {
    if (qp->done == qp->posted) return 0;
    struct ibv_qp_attr* attr = &qp->shared->attr;
    struct Shared* peer = listener(qp->shared);
    const int64_t now = now_ns(), try_ns = 4096LL << attr->timeout;
    int count = 0;
    for (; qp->done < qp->posted && count < room; ++qp->done) {
        const struct Request* request = &qp->requests[qp->done % qp->cap.max_send_wr];
        int status = IBV_WC_WR_FLUSH_ERR;
        if (attr->qp_state != IBV_QPS_ERR) {
            if (peer && request->due_ns > now) break;
            status = peer ? carry_out(qp, peer, request) : UNHEARD;
            if (status == NOT_YET) break;
            if (status == UNHEARD) {
                if (!qp->unheard_since_ns) qp->unheard_since_ns = now, ++device_of(qp->verbs.context)->dropped;
                if (now - qp->unheard_since_ns < (1 + attr->retry_cnt) * try_ns) break;
                status = IBV_WC_RETRY_EXC_ERR;
            }
            qp->unheard_since_ns = 0;
        }
        if (status) attr->qp_state = IBV_QPS_ERR;
        if (status || request->wr.send_flags & IBV_SEND_SIGNALED) {
            into[count++] = (struct ibv_wc){.wr_id = request->wr.wr_id, .status = status};
            qp->reported = qp->done + 1;
        }
    }
    return count;
}

static int poll_receives(struct Qp* qp, int room, struct ibv_wc* into) {
    const struct Shared* own = qp->shared;
    const uint64_t filled = own->filled, last = own->attr.qp_state == IBV_QPS_ERR ? own->posted : filled;
    int count = 0;
    for (; qp->reaped < last && count < room; ++qp->reaped)
        into[count++] = (struct ibv_wc){.wr_id = own->receives[qp->reaped % MAX_WR].id,
                                        .status = qp->reaped < filled ? 0 : IBV_WC_WR_FLUSH_ERR};
    return count;
}

// A poll of either queue lets a queue pair's sends go on, as a NIC needs no poll for that. The
// completions that this makes wait in `early`.
static int poll_cq(struct ibv_cq* verbs, int room, struct ibv_wc* into) {
    struct Cq* cq = (struct Cq*)verbs;
    int count = 0;
    for (int at = 0; at < cq->count; ++at) {
        struct Qp* qp = cq->users[at];
        qp->waiting += poll_sends(qp, qp->cap.max_send_wr - qp->waiting, qp->early + qp->waiting);
        if (qp->verbs.send_cq != verbs) {
            count += poll_receives(qp, room - count, into + count);
        } else if (qp->waiting && qp->waiting <= room - count) {
            memcpy(into + count, qp->early, qp->waiting * sizeof *into);
            count += qp->waiting, qp->waiting = 0, qp->retired = qp->reported;
        }
    }
    return count;
}
