# A catalog.
name: acme
registry:
  tickets:
    image: acme/tickets:3
    command: ["--site", "{{tickets.site}}"]
    volumes: ["{{tickets.folder}}:/files"]
    allowHosts: [api.acme.test:443]
    env:
      - {name: PAGE, value: "{{tickets.page}}"}
    secrets:
      - {name: tickets.token, env: TICKETS_TOKEN}
    config:
      - name: tickets
        properties: {site: {type: string}, page: {type: integer, default: 20}}
        required: [site]
  wiki:
    type: remote
    remote: {url: "https://wiki.acme.test/mcp", transport_type: streamable-http, headers: {Authorization: "Bearer ${WIKI_KEY}"}}
    secrets: [{name: wiki.key, env: WIKI_KEY}]
  tools-only:
    type: poci
