--- Queries, headers, and the defence against requests that another site has forged.
local url = require("pl.url")

local http = {}

local COOKIE = "outbox_csrf"
local TOKEN_BYTES = 16

--- The fields of a query or a form. An empty one is absent.
---@param text? string
---@return table<string, string>
function http.fields(text)
  local fields = {}
  for pair in (text or ""):gmatch("[^&]+") do
    local name, value = pair:match("^([^=]+)=(.+)$")
    if name then
      fields[url.unquote(name)] = url.unquote(value)
    end
  end
  return fields
end

--- A link to the dashboard's own path, whatever that is. Later tables overrule earlier ones, and
--- false removes a field.
---@param ... table<string, string|integer|false>
---@return string
function http.link(...)
  local fields, pairs_of_query = {}, {}
  for _, source in ipairs({ ... }) do
    for name, value in pairs(source) do
      fields[name] = value or nil
    end
  end
  for name, value in pairs(fields) do
    table.insert(pairs_of_query, url.quote(name, true) .. "=" .. url.quote(tostring(value), true))
  end
  table.sort(pairs_of_query)
  return "?" .. table.concat(pairs_of_query, "&")
end

--- The fields of the page to return to. They make a link again, which can lead nowhere else.
---@param query table<string, string>
---@return table<string, string>
function http.way_back(query)
  return http.fields((query.back or ""):sub(2))
end

---@param field? string
---@return integer?
function http.whole_number(field)
  return field and field:find("^%d+$") and math.tointeger(tonumber(field)) or nil
end

---@param request outbox.Request
---@param name string in lower case
---@return string?
local function header(request, name)
  local headers = request.headers or {}
  for key, value in pairs(type(headers) == "table" and headers or {}) do
    if type(key) == "string" and key:lower() == name then
      return value
    end
  end
  return headers[name]
end

---@param request outbox.Request
---@return string?
local function cookie_token(request)
  local token = (";" .. (header(request, "cookie") or "")):match(";%s*" .. COOKIE .. "=(%x+)")
  return token and #token == 2 * TOKEN_BYTES and token or nil
end

--- The token that this browser's forms must carry. It lives in a cookie, so that any of the host's
--- processes can check it.
---@param request outbox.Request
---@return string token
---@return string? set_cookie if the token is new
function http.token(request)
  local known = cookie_token(request)
  if known then
    return known
  end
  local random <close> = assert(io.open("/dev/urandom", "rb"))
  local token = ("%02x"):rep(TOKEN_BYTES):format(random:read(TOKEN_BYTES):byte(1, -1))
  return token, ("%s=%s; Path=/; HttpOnly; SameSite=Lax"):format(COOKIE, token)
end

--- The token alone is not enough: a sibling domain can set cookies. Browsers send Sec-Fetch-Site
--- over TLS, and Origin everywhere.
---@param request outbox.Request
---@return boolean
local function comes_from_here(request)
  local site, origin = header(request, "sec-fetch-site"), header(request, "origin")
  if site then
    return site == "same-origin"
  elseif not origin then
    return true
  end
  local host = origin:match("^https?://(.+)$") or false
  return host == header(request, "host") or host == header(request, "x-forwarded-host")
end

--- Whether a POST comes from one of the dashboard's own forms.
---@param request outbox.Request
---@return boolean
function http.is_genuine(request)
  local token = cookie_token(request)
  return token ~= nil and token == http.fields(request.body).csrf and comes_from_here(request)
end

return http
