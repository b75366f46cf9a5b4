FROM python:3.11-slim

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1

# The CPU build goes in first, or pip would take the CUDA build of several GB.
# Its dependencies come from the lock, since an older pip rejects this index's copies of them.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-deps --index-url "$TORCH_INDEX" torch==2.13.0

RUN --mount=source=deploy/requirements.lock,target=/requirements.lock pip install --no-deps -r /requirements.lock
RUN --mount=target=/source pip install --no-deps /source && pip check

RUN useradd --uid 10001 --create-home banditd \
    && install -d -o banditd -g banditd /data /var/cache/banditd
USER 10001
WORKDIR /data
# The host :: is every address, of IPv4 and of IPv6 if there is any.
ENV NUMBA_CACHE_DIR=/var/cache/banditd BANDITD_HOST=:: BANDITD_PORT=8000 BANDITD_DATA_DIR=/data

# Compiled here, the kernels need not be compiled at each container's start. They fit the builder's processor only,
# so KERNEL_CPU, such as x86-64-v3, adds a set for a whole family. The chart's image.kernelCpu selects it.
ARG KERNEL_CPU=
RUN compile="from banditd.engine.model.rehearsal import warm_up; \
from banditd.policies.registry import POLICIES; \
from banditd.records.config import BanditConfig, PolicyChoice; \
[warm_up(BanditConfig(policy=PolicyChoice(name=name)), learning=True) for name in POLICIES]; \
from banditd.engine.catalogue import catalogue, shortlist; shortlist.prepare(catalogue.Catalogue()); \
from banditd import Bandit; shop = Bandit(['a', 'b'], history=True); \
shop.record('u', 'a'); shop.record('u', 'b'); shop.decide(unit='u')" \
    && python -c "$compile" \
    && if [ -n "$KERNEL_CPU" ]; then NUMBA_CPU_NAME="$KERNEL_CPU" NUMBA_CPU_FEATURES= python -c "$compile"; fi

VOLUME /data
EXPOSE 8000
# A learner need not have a port to ask. Its container ends if it dies, and the metrics show if it lags.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD \
    [ "$BANDITD_ROLE" = learner ] || grep -qzxE '(--role=)?learner' /proc/1/cmdline || python -c "import http.client, os, sys; \
server = http.client.HTTPConnection('127.0.0.1', int(os.environ['BANDITD_PORT']), timeout=4); \
server.request('GET', '/readyz'); sys.exit(server.getresponse().status != 200)"
ENTRYPOINT ["banditd"]
CMD ["serve"]
