// openid-client is a certified OAuth client that refuses any answer that departs from the RFCs.

import assert from "node:assert/strict";
import { test } from "node:test";
import { createRemoteJWKSet, exportJWK, generateKeyPair, jwtVerify } from "jose";
import * as oauth from "openid-client";
import { consent, launchChromium, newPage, serve, visit } from "./harness.mjs";
import { documentHost, redirectUri } from "./mocks.mjs";

const DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code";
const TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";
const ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token";
const OPTIONS = { algorithm: "oauth2", execute: [oauth.allowInsecureRequests] };

test("openid-client", async (t) => {
  const host = await documentHost(t);
  const valetkey = await serve(t, ["--extra-ca-file", host.caFile]);
  await valetkey.addUser("member");
  const add = ["resource", "add", "studio", "--uri", "https://studio.example/mcp", "--access", "create"];
  const studio = await valetkey.cli(add);
  const [issuer, resource, callback] = [new URL(valetkey.issuer), studio.uri, await redirectUri(t)];
  const page = await newPage(t, await launchChromium(t));

  const discover = (id, authentication) => oauth.discovery(issuer, id, undefined, authentication, OPTIONS);
  const register = (metadata, authentication) => {
    const usual = { redirect_uris: [callback], grant_types: ["authorization_code", "refresh_token"] };
    return oauth.dynamicClientRegistration(issuer, { ...usual, ...metadata }, authentication, OPTIONS);
  };
  const registerPublic = (metadata) => register({ token_endpoint_auth_method: "none", ...metadata }, oauth.None());
  const server = await discover(studio.client_id, oauth.ClientSecretBasic(studio.client_secret));
  const isActive = async (token) => (await oauth.tokenIntrospection(server, token)).active;

  /** The claims, as a server that only verifies JWTs reads them (RFC 9068). */
  async function verify(token) {
    const keys = createRemoteJWKSet(new URL(server.serverMetadata().jwks_uri));
    const requiredClaims = ["exp", "iat", "jti", "sub", "client_id"];
    const expected = { issuer: valetkey.issuer, audience: resource, typ: "at+jwt", requiredClaims };
    return (await jwtVerify(token, keys, expected)).payload;
  }

  async function authorize(client) {
    const [pkceCodeVerifier, state] = [oauth.randomPKCECodeVerifier(), oauth.randomState()];
    const url = oauth.buildAuthorizationUrl(client, {
      redirect_uri: callback,
      code_challenge: await oauth.calculatePKCECodeChallenge(pkceCodeVerifier),
      code_challenge_method: "S256",
      resource,
      state,
    });
    const answer = await consent(page, url, "member");
    await page.waitForURL(answer.href);
    return oauth.authorizationCodeGrant(client, answer, { pkceCodeVerifier, expectedState: state }, { resource });
  }

  await t.test("completes the code flow and survives ten parallel refreshes", async () => {
    const client = await registerPublic();
    const first = await authorize(client);
    assert.equal((await verify(first.access_token)).scope, "read");

    const refresh = (token) => oauth.refreshTokenGrant(client, token);
    const answers = await Promise.all(Array(10).fill(first.refresh_token).map(refresh));
    const successors = [...new Set(answers.map((answer) => answer.refresh_token))];
    assert.equal(successors.length, 1);
    assert.notEqual(successors[0], first.refresh_token);
    for (const { access_token } of [first, ...answers, await refresh(successors[0])]) {
      assert(await isActive(access_token));
    }
  });

  await t.test("revokes an access token alone, and a whole grant by its refresh token", async () => {
    const client = await register({ token_endpoint_auth_method: "client_secret_post" });
    const first = await authorize(client);
    const second = await oauth.refreshTokenGrant(client, first.refresh_token);
    await oauth.tokenRevocation(client, first.access_token);
    assert.deepEqual([await isActive(first.access_token), await isActive(second.access_token)], [false, true]);

    await oauth.tokenRevocation(client, second.refresh_token);
    assert.equal(await isActive(second.access_token), false);
    await assert.rejects(oauth.refreshTokenGrant(client, second.refresh_token), { error: "invalid_grant" });
  });

  await t.test("reads, changes and deletes its own registration (RFC 7592)", async () => {
    const client = await registerPublic({ client_name: "Before" });
    const { registration_client_uri, registration_access_token, client_id } = client.clientMetadata();
    let token = registration_access_token;
    // The library has no calls for this, but the registration is a protected resource like any other.
    async function manage(method, metadata) {
      const [url, headers] = [new URL(registration_client_uri), new Headers({ "content-type": "application/json" })];
      const response = await oauth.fetchProtectedResource(client, token, url, method, JSON.stringify(metadata), headers);
      assert.equal(response.status, method === "DELETE" ? 204 : 200);
      const answer = method === "DELETE" ? {} : await response.json();
      token = answer.registration_access_token ?? token;
      return answer;
    }
    const { client_name, redirect_uris, grant_types, token_endpoint_auth_method } = await manage("GET");
    assert.equal(client_name, "Before");
    await manage("PUT", { client_id, client_name: "After", redirect_uris, grant_types, token_endpoint_auth_method });
    assert.equal((await manage("GET")).client_name, "After");

    const { access_token } = await authorize(client);
    assert(await isActive(access_token));
    await manage("DELETE");
    assert.equal(await isActive(access_token), false);
    await assert.rejects(manage("GET"), { status: 401 });
  });

  await t.test("completes the device grant", async () => {
    const client = await registerPublic({ grant_types: [DEVICE_GRANT, "refresh_token"], redirect_uris: undefined });
    const device = await oauth.initiateDeviceAuthorization(client, { resource });
    const early = oauth.genericGrantRequest(client, DEVICE_GRANT, { device_code: device.device_code });
    await assert.rejects(early, { error: "authorization_pending" });

    await visit(page, device.verification_uri_complete, "member");
    await page.click("[name=decision][value=allow]");
    const tokens = await oauth.pollDeviceAuthorizationGrant(client, device);
    assert.equal((await oauth.tokenIntrospection(server, tokens.access_token)).username, "member");
    assert(await isActive((await oauth.refreshTokenGrant(client, tokens.refresh_token)).access_token));
  });

  for (const algorithm of ["RS256", "ES256", "EdDSA"]) {
    await t.test(`authenticates with private_key_jwt and ${algorithm}, by a metadata document`, async () => {
      const [own, other] = [await generateKeyPair(algorithm), await generateKeyPair(algorithm)];
      const jwk = { ...(await exportJWK(own.publicKey)), kid: "current" };
      const id = host.publish(`/${algorithm}/client.json`, (client_id) => ({
        client_id,
        client_name: "Signing client",
        redirect_uris: [callback],
        grant_types: ["authorization_code", "refresh_token"],
        token_endpoint_auth_method: "private_key_jwt",
        jwks_uri: host.publish(`/${algorithm}/jwks.json`, () => ({ keys: [jwk] })),
      }));
      const signingWith = ({ privateKey }) => discover(id, oauth.PrivateKeyJwt({ key: privateKey, kid: jwk.kid }));
      const client = await signingWith(own);
      const { refresh_token } = await authorize(client);

      for (const impostor of [await signingWith(other), await discover(id, oauth.None())]) {
        await assert.rejects(oauth.refreshTokenGrant(impostor, refresh_token), { status: 401 });
      }
      const { access_token } = await oauth.refreshTokenGrant(client, refresh_token);
      assert.equal((await verify(access_token)).client_id, id);
    });
  }

  await t.test("gets a token with client credentials, by Basic and in the body", async () => {
    const added = await valetkey.cli(["client", "add", "nightly", "--resource", "studio", "--scope", "create"]);
    for (const method of [oauth.ClientSecretBasic, oauth.ClientSecretPost]) {
      const client = await discover(added.client_id, method(added.client_secret));
      const tokens = await oauth.clientCredentialsGrant(client, { resource, scope: "create" });
      assert.equal((await verify(tokens.access_token)).scope, "read create");
      assert.equal(tokens.refresh_token, undefined);
    }
  });

  await t.test("exchanges a key for a short token that ends with the key", async () => {
    const key = await valetkey.cli(["key", "create", "--user", "member", "--resource", "studio", "--scope", "read"]);
    const client = await registerPublic();
    const parameters = { subject_token: key.key, subject_token_type: ACCESS_TOKEN, resource };
    const tokens = await oauth.genericGrantRequest(client, TOKEN_EXCHANGE, parameters);
    assert.deepEqual([tokens.issued_token_type, tokens.refresh_token], [ACCESS_TOKEN, undefined]);
    const { scope, exp, iat } = await verify(tokens.access_token);
    assert.deepEqual([scope, exp - iat], ["read", 300]);

    assert(await isActive(tokens.access_token));
    await valetkey.cli(["key", "revoke", key.id]);
    assert.equal(await isActive(tokens.access_token), false);
    await assert.rejects(oauth.genericGrantRequest(client, TOKEN_EXCHANGE, parameters), { status: 400 });
  });
});
