export { seededRandom } from "../../../models/generated/random.js";
