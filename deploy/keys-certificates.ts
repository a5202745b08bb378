import "reflect-metadata";
import { createPrivateKey, KeyObject, randomBytes, webcrypto } from "node:crypto";
import * as x509 from "@peculiar/x509";
import { WORKER_TLS_NAME } from "../proto/credentials.js";
import { KEY_FILE_VERSION, type KeyFile } from "../proto/key-files.js";

export type IssuedRole = "coordinator" | "worker";

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };

/** Valid whatever a clock says: a Mac with a flat battery and no internet wakes in the wrong decade. */
const ALWAYS = { notBefore: new Date("1969-01-01T00:00:00Z"), notAfter: new Date("9999-12-31T23:59:59Z") };

const newKeyPair = (): Promise<webcrypto.CryptoKeyPair> =>
  webcrypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);

const toPem = (key: webcrypto.CryptoKey): string =>
  KeyObject.from(key).export({ type: "pkcs8", format: "pem" }).toString();

export async function createAuthority(): Promise<KeyFile> {
  const keys = await newKeyPair();
  const signed = await x509.X509CertificateGenerator.createSelfSigned({
    ...ALWAYS,
    name: [{ CN: [`Titan cluster ${randomBytes(8).toString("hex")}`] }],
    keys,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
    ],
  });
  const certificate = signed.toString("pem");
  const key = toPem(keys.privateKey);
  return { version: KEY_FILE_VERSION, role: "authority", authority: certificate, certificate, key };
}

/**
 * One for all of a cluster's workers. It signs itself, because release 0.1.0 takes any client that the authority has
 * signed for a coordinator.
 */
export async function createPeerKeys(authority: KeyFile): Promise<KeyFile> {
  const keys = await newKeyPair();
  const signed = await x509.X509CertificateGenerator.createSelfSigned({
    ...ALWAYS,
    name: [{ CN: [`Titan peer ${randomBytes(8).toString("hex")}`] }],
    keys,
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(false, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.clientAuth], true),
    ],
  });
  const pair = { certificate: signed.toString("pem"), key: toPem(keys.privateKey) };
  return { version: KEY_FILE_VERSION, role: "peer", authority: authority.certificate, ...pair };
}

/** TLS enforces the one use that each role gets: a worker cannot dial, and a coordinator cannot answer. */
export async function issueCertificate(authority: KeyFile, role: IssuedRole, name: string): Promise<KeyFile> {
  const keys = await newKeyPair();
  const der = createPrivateKey(authority.key).export({ type: "pkcs8", format: "der" });
  const use = role === "worker" ? x509.ExtendedKeyUsage.serverAuth : x509.ExtendedKeyUsage.clientAuth;
  const names = [new x509.SubjectAlternativeNameExtension([{ type: "dns", value: WORKER_TLS_NAME }])];
  const signed = await x509.X509CertificateGenerator.create({
    ...ALWAYS,
    subject: [{ CN: [`${role} ${name.replace(/[^\w.-]/g, "-")}`.slice(0, 64)] }],
    issuer: new x509.X509Certificate(authority.certificate).subjectName,
    publicKey: keys.publicKey,
    signingKey: await webcrypto.subtle.importKey("pkcs8", der, ALGORITHM, false, ["sign"]),
    signingAlgorithm: ALGORITHM,
    extensions: [
      new x509.BasicConstraintsExtension(false, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension([use], true),
      ...(role === "worker" ? names : []),
    ],
  });
  const certificate = signed.toString("pem");
  return {
    version: KEY_FILE_VERSION,
    role,
    authority: authority.certificate,
    certificate,
    key: toPem(keys.privateKey),
  };
}
