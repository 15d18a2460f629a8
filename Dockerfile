FROM golang:1.26-trixie AS build
WORKDIR /src
COPY . .
# The last stage installs the packages that it needs, and the guest kernel is
# fetched at the first start, since that takes privileges that a build lacks.
RUN make --assume-old=packages --assume-old=microvm-parts build

FROM debian:trixie-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates debian-archive-keyring e2fsprogs erofs-utils mmdebstrap
COPY --from=build /src/bin /opt/bulkhead
ENV PATH=/opt/bulkhead:$PATH
EXPOSE 8080
CMD ["sh", "-c", "bulkhead install-firecracker; exec bulkhead serve"]
