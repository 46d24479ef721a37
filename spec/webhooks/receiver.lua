-- Starts receivers on loopback for one spec, and reads what they got.
local cjson = require("cjson")
local support = require("spec.support")
local uv = require("luv")

local receiver = { SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw" }

local Receiver = {}
Receiver.__index = Receiver

-- Each has `method`, `path`, `head`, `headers`, `body`, `connection` and `unanswered`.
function Receiver:requests()
  local requests = {}
  for index, line in ipairs(support.lines_of(self.dir .. "/requests")) do
    requests[index] = cjson.decode(line)
  end
  return requests
end

function Receiver:count()
  return #support.lines_of(self.dir .. "/requests")
end

function Receiver:await(count)
  support.wait_for(count .. " requests", function()
    return self:count() >= count
  end)
end

-- The field `n` of each request's data, in order of arrival.
function Receiver:numbers(path)
  local numbers = {}
  for _, request in ipairs(self:requests()) do
    if request.path == (path or request.path) then
      numbers[#numbers + 1] = math.tointeger(cjson.decode(request.body).data.n)
    end
  end
  return numbers
end

-- Makes `flag(name)` true in its behaviour.
function Receiver:raise(name)
  support.write_file(self.dir .. "/" .. name, "")
end

-- Ends the requests that hang, which a box would wait for when it is closed.
function Receiver:stop()
  self.process:signal("sigkill")
  self.process:wait()
end

-- See server.lua for `behaviour`. By default it accepts everything.
function receiver.start(behaviour, port)
  local self = setmetatable({ dir = support.scratch_dir() }, Receiver)
  local script = "spec/webhooks/server.lua"
  local command = { support.lua, script, self.dir, behaviour or "return 204", port }
  self.process = support.spawn(command, { LD_PRELOAD = "" })
  self.process:await_output(".\n")
  self.port = assert(self.process:output():match("^port (%d+)"), self.process:output())
  self.url = "http://127.0.0.1:" .. self.port
  return self
end

-- Opens a box that may reach the receivers.
function receiver.open(place, options)
  options = options or {}
  options.allow_networks = options.allow_networks or "127.0.0.1"
  return place:open(options)
end

-- Delivers in the background until the condition holds.
function receiver.serve_until(box, what, condition)
  return support.wait_for(what, function()
    assert(box:step())
    return condition()
  end)
end

function receiver.subscription(box, name)
  for _, subscription in ipairs(box:stats().subscriptions) do
    if subscription.name == name then
      return subscription
    end
  end
end

function receiver.openssl(arguments)
  local output, status = support.shell("LD_PRELOAD= openssl " .. arguments)
  return assert(status == 0 and output, output)
end

local NGINX = [[
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
  access_log off;
  client_max_body_size 0;
  client_body_temp_path body;
  proxy_temp_path proxy;
  fastcgi_temp_path fastcgi;
  scgi_temp_path scgi;
  uwsgi_temp_path uwsgi;
  server {
    listen 127.0.0.1:%d ssl %s;
    ssl_certificate certificate.pem;
    ssl_certificate_key key.pem;
    location / {
      proxy_pass %s;
      proxy_set_header Via "$server_protocol $connection";
    }
  }
}
]]

-- Puts nginx before the receiver, with a certificate of its own for `name`. Each request gets the
-- header Via, with its protocol and its connection's number. Returns the URL and the certificate.
function Receiver:behind_tls(options)
  local dir, port = support.scratch_dir(), support.free_port()
  local certificate = dir .. "/certificate.pem"
  local request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=receiver"
    .. " -addext subjectAltName=%s -keyout %s/key.pem -out %s"
  receiver.openssl(request:format(options.name or "IP:127.0.0.1", dir, certificate))
  local config = NGINX:format(port, options.http2 and "http2" or "", self.url)
  support.write_file(dir .. "/nginx.conf", config)
  local command = { "nginx", "-p", dir, "-c", "nginx.conf", "-e", "stderr" }
  local nginx =
    support.spawn(command, { LD_PRELOAD = "", PATH = os.getenv("PATH") .. ":/usr/sbin" })
  support.wait_for("nginx", function()
    return assert(not nginx:has_ended(), nginx:output()) and uv.fs_stat(dir .. "/nginx.pid")
  end)
  return "https://127.0.0.1:" .. port, certificate
end

return receiver
