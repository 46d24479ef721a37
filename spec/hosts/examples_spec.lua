local http = require("socket.http")
local lighttpd = require("spec.hosts.lighttpd")
local ltn12 = require("ltn12")
local outbox = require("outbox")
local support = require("spec.support")

local function run(example, argument)
  return support.spawn({ support.lua, "examples/" .. example, argument }):succeed()
end

describe("the example", function()
  for _, loop in ipairs({ "luv", "cqueues" }) do
    it("for " .. loop .. " delivers each order once, from handlers that yield", function()
      local place = support.place()
      assert.equal(
        "shipped order 1\nshipped order 2\nshipped order 3\n",
        run(loop .. ".lua", place.url)
      )
      assert.equal(0, place:open():pending_count())
    end)
  end

  it("of a trigger delivers what plain SQL wrote", function()
    local dir = support.scratch_dir()
    assert.equal("order 1 comes to 1999\norder 2 comes to 250\n", run("trigger.lua", dir))
    assert.equal("order 3 comes to 1999\norder 4 comes to 250\n", run("trigger.lua", dir))
  end)
end)

describe("the CMS under lighttpd", function()
  local site
  before_each(function()
    site = lighttpd.start()
  end)

  local function request(method, path, body, login)
    local chunks = {}
    local _, status = http.request({
      url = ("http://%s127.0.0.1:%d%s"):format(login or "", site.port, path),
      method = method,
      headers = { ["content-length"] = #(body or "") },
      source = ltn12.source.string(body or ""),
      sink = ltn12.sink.table(chunks),
      proxy = false,
    })
    assert.is_not.equal(500, status, site.process:output())
    return status, table.concat(chunks)
  end

  local function start_worker()
    return support.spawn({ support.lua, "examples/lighttpd/worker.lua" }, { CMS_DATA = site.data })
  end

  it("gives a separate worker one event for each mutation, and none for a failed one", function()
    local worker = start_worker()
    local status, body = request("POST", "/entries/posts", [[{"title":"It's here"}]])
    assert.same({ 201, 1 }, { status, outbox.decode(body).id })
    assert.equal(400, (request("POST", "/entries/posts", "{")))
    assert.equal(404, (request("PUT", "/entries/posts/2", "{}")))
    assert.equal(200, (request("PUT", "/entries/posts/1", [[{"title":"Né"}]])))
    assert.same({ 200, [[{"title":"Né"}]] }, { request("GET", "/entries/posts/1") })
    assert.equal(200, (request("DELETE", "/entries/posts/1")))
    worker:await_output("delete")
    worker:signal("sigterm")
    assert.equal(
      'create posts/1 {"title":"It\'s here"}\nupdate posts/1 {"title":"Né"}\ndelete posts/1 null\n',
      worker:succeed()
    )
  end)

  it("loses no event when the server is killed", function()
    assert.equal(201, (request("POST", "/entries/posts", ("[%q]"):format(("x"):rep(200000)))))
    site.process:signal("sigkill")
    site.process:wait()
    start_worker():await_output("create posts/1")
  end)

  it("shows the dashboard and the metrics only after a login", function()
    for _, path in ipairs({ "/admin/outbox", "/admin/metrics" }) do
      assert.equal(401, (request("GET", path)))
      local status, body = request("GET", path, nil, site.user .. ":" .. site.password .. "@")
      assert.equal(200, status)
      assert.matches("pending", body:lower())
    end
  end)
end)

local PROSODY_CONFIG = [[
run_as_root = true
data_path = %q
certificates = data_path
plugin_paths = { %q }
log = { info = "*console" }
interfaces = { "127.0.0.1" }
c2s_ports = { %d }
c2s_require_encryption = false
allow_registration = true
modules_disabled = { "s2s", "s2s_auth_certs", "posix" }
VirtualHost "localhost"
modules_enabled = { "saslauth", "register", "outbox" }
]]

local REGISTRATION = [[<stream:stream to="localhost" version="1.0" xmlns="jabber:client"
xmlns:stream="http://etherx.jabber.org/streams"><iq type="set" id="1"><query
xmlns="jabber:iq:register"><username>newcomer</username><password>spec</password></query></iq>]]

if not support.is_installed("prosody") then
  return
end

describe("the Prosody module", function()
  it("emits for a new account, and delivers on Prosody's loop", function()
    local place, port = support.place(), support.free_port()
    local config, plugins =
      place.dir .. "/prosody.cfg.lua", require("luv").cwd() .. "/examples/prosody"
    support.write_file(config, PROSODY_CONFIG:format(place.dir, plugins, port))
    local prosody = support.spawn(
      { "prosody", "-F", "--config", config },
      { LD_PRELOAD = support.preload }
    )
    local client = lighttpd.connect(prosody, port)
    assert(client:send(REGISTRATION))
    prosody:await_output("audit: user:create newcomer@localhost")
    client:close()
    local box = place:open()
    support.wait_for("the delivery to be settled", function()
      return box:pending_count() == 0
    end)
    assert.equal("localhost", box:list().events[1].tenant)
  end)
end)
