-- Webhooks with default settings on SQLite, to a one-worker nginx on loopback. A worker in a new
-- process finds a stored backlog, and the clock stops when the store has committed the last
-- acknowledgement. undici signs bodies of about the same size on 32 connections, storing nothing.
local harness = require("bench.harness")
local outbox = require("outbox")
local uv = require("luv")

local COUNT = harness.scaled(100000)
local TENANTS, HANGING, CONCURRENCY, LATENCY_MS = 1000, 10, 32, 50

local NGINX = [[
load_module modules/ngx_http_echo_module.so;
daemon off;
master_process off;
pid %s/nginx.pid;
events { worker_connections 8000; }
http {
  access_log off;
  keepalive_requests 100000000;
  client_body_temp_path %s/body;
  proxy_temp_path %s/proxy;
  fastcgi_temp_path %s/fastcgi;
  scgi_temp_path %s/scgi;
  uwsgi_temp_path %s/uwsgi;
  server {
    LISTEN
    location / { return 204; }
    location /slow { echo_read_request_body; echo_sleep LATENCY; echo ok; }
    location /hanging { echo_read_request_body; echo_sleep 60; echo ok; }
  }
}
]]

local port = require("spec.support").free_port()

-- Each number has a loopback address of its own, so its connections serve no other. 0 is 127.0.0.1.
local function host(number)
  return ("127.0.%d.%d:%d"):format(number // 250, number % 250 + 1, port)
end

local function start_nginx()
  local dir, listens = harness.lasting_dir(), {}
  for number = 0, TENANTS do
    listens[#listens + 1] = ("listen %s backlog=4096;"):format(host(number))
  end
  local values = { LISTEN = table.concat(listens, "\n"), LATENCY = LATENCY_MS / 1000 }
  local config = assert(io.open(dir .. "/nginx.conf", "w"))
  config:write((NGINX:gsub("%%s", dir):gsub("%u+", values))):close()
  local command = 'ulimit -Sn hard; PATH=$PATH:/usr/sbin exec nginx -e stderr -c "$0/nginx.conf"'
  local nginx, ended
  nginx =
    assert(uv.spawn("bash", { args = { "-c", command, dir }, stdio = { nil, 2, 2 } }, function()
      ended = true
      nginx:close()
    end))
  while not uv.fs_stat(dir .. "/nginx.pid") do
    uv.sleep(10)
    uv.run("nowait")
    assert(not ended, "nginx did not start")
  end
  return setmetatable({}, {
    __close = function()
      nginx:kill("sigterm")
      uv.run()
    end,
  })
end

local _ <close> = start_nginx()

-- `register(box)` adds the webhooks. With `watched`, the worker does not wait to be idle.
local function ours(register, count, options)
  options = options or {}
  return function()
    local url, last_id = harness.scratch_dir() .. "/outbox.db", nil
    local box = assert(outbox.open(url))
    register(box)
    for seq = 1, count do
      local tenant = options.tenants and tostring(seq % options.tenants + 1)
      last_id = box:emit("order.created", "order", seq, harness.event(seq), tenant)
    end
    assert(box:close())
    local request = { url = url, count = count, last_id = options.watched and last_id }
    return harness.role("webhook_worker", request).finish().per_s
  end
end

local function one(path)
  return function(box)
    assert(box:webhook("shop", { url = "http://" .. host(0) .. path }))
  end
end

local function beside_hanging(box)
  for number = 1, HANGING do
    assert(box:webhook("hanging " .. number, { url = "http://" .. host(number) .. "/hanging" }))
  end
  one("/")(box)
end

local function tenants(own_hosts)
  return function(box)
    for number = 1, TENANTS do
      local url = ("http://%s/%d"):format(host(own_hosts and number or 0), number)
      assert(box:webhook("shop " .. number, { url = url, tenant = tostring(number) }))
    end
  end
end

local rates = harness.medians({
  single = ours(one("/"), COUNT),
  undici = function()
    return harness.peer("webhook.mjs", port, COUNT).per_s
  end,
  hanging = ours(beside_hanging, COUNT, { watched = true }),
  slow = ours(one("/slow"), harness.scaled(2560)),
  one_host = ours(tenants(false), COUNT, { tenants = TENANTS }),
  own_hosts = ours(tenants(true), COUNT, { tenants = TENANTS }),
})

local function report(measure, rate, beside, theirs, at_least)
  harness.report({
    measure = measure,
    unit = "/s",
    ours = rate,
    beside = beside,
    theirs = theirs,
    at_least = at_least,
  })
end

harness.heading("Webhooks")
report("stored, signed and acknowledged", rates.single, "bare undici", rates.undici, 1)
report("beside ten that hang", rates.hanging, "alone", rates.single, 0.8)
report("to a 50 ms receiver", rates.slow, "32 / 50 ms", CONCURRENCY * 1000 / LATENCY_MS, 0.9)
report("1,000 tenants on one host", rates.one_host, "one endpoint", rates.single, 0.5)
report("1,000 tenants on 1,000 hosts", rates.own_hosts, "one endpoint", rates.single, 0.5)
