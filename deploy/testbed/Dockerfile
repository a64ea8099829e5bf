# The testbed's one image: ECMR and the start-up scripts on top of runtime.Dockerfile.
ARG RUNTIME
FROM $RUNTIME

COPY . /tmp/source
RUN cd /tmp/source && \
    /opt/ecmr/bin/pip install -q --no-index --no-deps --no-build-isolation . && \
    ln -s /opt/ecmr/bin/ecmr /usr/local/bin/ && \
    mkdir /opt/testbed && cp -r deploy/testbed/bin /opt/testbed/

ENTRYPOINT ["tini", "--"]
