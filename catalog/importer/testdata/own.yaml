servers:
  - name: own
    source: {type: pypi, package: own, version: "1.0"}
    pool: {warm: 2}
    egress: {allow: ["api.acme.test:443"]}
    secrets: [{secret: own.key, env: KEY}]
