# The base needs Python 3.11+ as python3, its venv module, and libstdc++ for grpcio.
ARG BASE_IMAGE=python:3.11-slim
# The hooks are compiled in this image, and nft is taken from it. It needs Debian's apt.
ARG HOOK_IMAGE=${BASE_IMAGE}

FROM ${HOOK_IMAGE} AS hook
RUN apt-get update && apt-get install --yes --no-install-recommends linux-libc-dev musl-tools nftables
COPY hook /src
# They run on the node itself, so they are static. musl has no kernel headers of its own.
RUN mkdir /hooks && for name in device-hook memlock-hook tap-hook; do \
    musl-gcc -static -Os -s -Wall -Wextra -Werror -o "/hooks/$name" "/src/$name.c" \
    -idirafter /usr/include -idirafter "/usr/include/$(gcc -dumpmachine)" || exit; done
# nft brings its own libraries and loader, so that it runs on any base.
RUN mkdir -p /nft/bin /nft/lib/nft && cd /nft/lib/nft \
    && cp -L /usr/sbin/nft $(ldd /usr/sbin/nft | grep -o '/[^ ]*') . && mv ld-linux* loader \
    && find /usr/share/doc -path '*/nftables/copyright' -exec cp {} . ';' \
    && printf '#!/bin/sh\nlib=/opt/dra-driver/lib/nft\n%s\n' \
    'exec $lib/loader --library-path $lib $lib/nft "$@"' >/nft/bin/nft && chmod 755 /nft/bin/nft

FROM ${BASE_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/dra-driver
WORKDIR /src
COPY requirements.txt ./
RUN /opt/dra-driver/bin/pip install --only-binary :all: --requirement requirements.txt
COPY . ./
RUN /opt/dra-driver/bin/pip install --no-deps . \
    && /opt/dra-driver/bin/pip check \
    && /opt/dra-driver/bin/python -c 'import grpc' \
    && /opt/dra-driver/bin/pip uninstall --yes setuptools pip

FROM ${BASE_IMAGE}
# The agent's root is read-only, so bytecode that is missing here is compiled at every start.
# pip compiles what it installs, but slim images ship the standard library without any.
RUN python3 -m compileall -q -x '/(site-packages|tests?)/' \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/dra-driver /opt/dra-driver
COPY --from=hook /hooks /opt/dra-driver/libexec
COPY --from=hook /nft /opt/dra-driver
ENV PATH=/opt/dra-driver/bin:$PATH PYTHONUNBUFFERED=1
# glibc gives each thread a heap of its own. Python runs one at a time, so they only waste memory.
# It would also keep the buffers of large Domains, once it had raised its threshold for mapping them.
ENV MALLOC_ARENA_MAX=1 MALLOC_MMAP_THRESHOLD_=131072
ENTRYPOINT ["dra-driver"]
CMD ["run"]
