-- Headless Chromium, driven over WebDriver.
local outbox = require("outbox")
local support = require("spec.support")
local uv = require("luv")

local browser = {}

local ELEMENT = "element-6066-11e4-a52e-4f735466cecf" -- WebDriver's key for an element's id

-- It asks nothing of any other host. As root, it will not start with its sandbox.
function browser.flags()
  return {
    "--headless",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--user-data-dir=" .. support.scratch_dir(),
    uv.getuid() == 0 and "--no-sandbox" or nil,
  }
end

local Session = {}
Session.__index = Session

function Session:call(method, path, body)
  local data = body and "--json " .. support.quote(outbox.encode(body)) or ""
  local command = "curl --silent --show-error --noproxy '*' --max-time 120 --request %s %s %s"
  local reply = support.shell(command:format(method, data, self.url .. path))
  local value = outbox.decode(reply).value
  assert(type(value) ~= "table" or not value.error, reply)
  return value
end

function Session:visit(url)
  self:call("POST", "/url", { url = url })
end

function Session:element(xpath)
  return "/element/" .. self:call("POST", "/element", { using = "xpath", value = xpath })[ELEMENT]
end

function Session:type(xpath, text)
  self:call("POST", self:element(xpath) .. "/value", { text = text })
end

function Session:evaluate(expression)
  local script = { script = "return " .. expression, args = outbox.array() }
  return self:call("POST", "/execute/sync", script)
end

-- Clicks something that leads to another page, and waits for that page.
function Session:follow(xpath)
  self:evaluate("window.isOld = true")
  self:call("POST", self:element(xpath) .. "/click", {})
  support.wait_for("the next page", function()
    return self:evaluate("!window.isOld && document.readyState == 'complete'")
  end)
end

function Session:text(xpath)
  return self:call("GET", self:element(xpath) .. "/text")
end

-- Sends a command of Chromium's own DevTools protocol.
function Session:devtools(command, parameters)
  return self:call("POST", "/goog/cdp/execute", { cmd = command, params = parameters })
end

function browser.start()
  local driver = support.spawn({ "chromedriver", "--port=0" })
  driver:await_output("successfully")
  local port = driver:output():match("successfully on port (%d+)")
  local session = setmetatable({ url = "http://127.0.0.1:" .. port }, Session)
  local wanted =
    { ["goog:chromeOptions"] = { args = browser.flags() }, timeouts = { implicit = 10000 } }
  local started = session:call("POST", "/session", { capabilities = { alwaysMatch = wanted } })
  session.url = session.url .. "/session/" .. started.sessionId
  support.defer(function()
    session:call("DELETE", "")
  end)
  return session
end

return browser
