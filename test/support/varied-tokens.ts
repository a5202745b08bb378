export { variedTokens } from "../../coordinator/models/generated/random.js";
