export { variedTokens } from "../../models/generated/random.js";
